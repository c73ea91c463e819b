// The Python child process: starting it, asking it, and starting it again when it is lost.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const PING_MS = 1000;
const HUNG_PINGS = 6; // counted rather than timed, so that a stalled gateway does not blame the child
const STARTING_PINGS = 30;
const LONGEST_BACKOFF_MS = 60000;
const FALLBACK = "Until it is back, only OpenClaw's built-in guard limits bots, on the channels that it covers.";
// Of the code that is running, which after an upgrade may no longer be the code on disk.
const DIGEST = ["child.mjs", "index.mjs"]
  .reduce((hash, name) => hash.update(readFileSync(new URL(name, import.meta.url))), createHash("sha256"))
  .digest("hex");

export class Child {
  waiting = new Map();
  serial = 0;
  backoff = PING_MS;

  constructor(config, logger, obey) {
    this.config = config;
    this.obey = obey; // for what the child wants done, such as sending a notice
    this.log = (line) => logger.warn(`[loopguard] ${line}`);
    this.start();
    this.pinger = setInterval(() => this.ping(), PING_MS).unref();
  }

  start() {
    const { python, folder, db, config } = this.config;
    const child = spawn(python, ["-P", "-m", "loopguard.openclaw.child", folder, db, config, DIGEST]);
    Object.assign(this, { child, patience: STARTING_PINGS, started: performance.now() });
    child.on("error", (error) => this.lost(child, `could not be started (${error.message})`));
    child.on("close", (code, signal) => this.lost(child, `exited (${signal ?? code})`));
    if (!child.pid) return;
    child.stdin.on("error", () => {}); // "close" follows
    createInterface({ input: child.stderr }).on("line", this.log);
    createInterface({ input: child.stdout }).on("line", (line) => {
      try {
        this.hear(JSON.parse(line));
      } catch {
        this.lost(child, "wrote something that is not JSON");
      }
    });
  }

  hear(answer) {
    this.patience = HUNG_PINGS;
    this.waiting.get(answer.id)?.(answer);
    this.obey(answer);
  }

  ping() {
    if (this.child && this.patience-- <= 0) this.lost(this.child, "is hung");
    this.tell({ type: "ping" });
  }

  lost(child, what) {
    if (child !== this.child) return;
    this.child = undefined;
    child.kill("SIGKILL");
    for (const settle of this.waiting.values()) settle({});
    if (performance.now() - this.started > LONGEST_BACKOFF_MS) this.backoff = PING_MS;
    this.log(`The child ${what}; restarting it in ${this.backoff / 1000} s. ${FALLBACK}`);
    this.restarter = setTimeout(() => this.start(), this.backoff).unref();
    this.backoff = Math.min(2 * this.backoff, LONGEST_BACKOFF_MS);
  }

  stop() {
    clearInterval(this.pinger);
    clearTimeout(this.restarter);
    this.child?.stdin?.end(); // it answers what it was asked, then exits
    this.child = undefined;
  }

  tell(request) {
    this.child?.stdin?.write(`${JSON.stringify(request)}\n`);
  }

  // Resolves to the child's answer, which is empty if none came.
  async ask(request, waitMs) {
    if (!this.child) return {};
    const id = ++this.serial;
    return new Promise((resolve) => {
      const settle = (answer) => {
        clearTimeout(timer);
        this.waiting.delete(id);
        resolve(answer);
      };
      const timer = setTimeout(() => {
        this.log(`No verdict came in time, so a message or a run passed. ${FALLBACK}`);
        settle({});
      }, waitMs);
      this.waiting.set(id, settle);
      this.tell({ ...request, id });
    });
  }
}
