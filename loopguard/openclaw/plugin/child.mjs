// The Python child process: starting it, asking it, and starting it again when it is lost.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const VERDICT_MS = 5000;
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
  senders = {};

  constructor(config, logger, post) {
    this.config = config;
    this.post = post;
    this.log = (line) => logger.warn(`[loopguard] ${line}`);
    try {
      this.senders = JSON.parse(readFileSync(`${config.folder}/senders.json`, "utf8"));
    } catch {} // the child sends them again as it starts
    this.start();
    this.pinger = setInterval(() => this.ping(), PING_MS).unref();
  }

  start() {
    const { python, folder, db, config } = this.config;
    const child = spawn(python, ["-P", "-m", "loopguard.openclaw.child", folder, db, config]);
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
    this.senders = answer.senders ?? this.senders;
    this.waiting.get(answer.id)?.(answer);
    if (!answer.post) return;
    this.post(answer.post).then(
      () => this.tell({ type: "posted" }),
      (error) => this.tell({ type: "posted", error: String(error?.message ?? error) }),
    );
  }

  ping() {
    if (this.child && this.patience-- <= 0) this.lost(this.child, "is hung");
    this.tell({ type: "ping", plugin: DIGEST });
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
  async ask(request) {
    if (!this.child) return {};
    const id = ++this.serial;
    return new Promise((resolve) => {
      const settle = (answer) => {
        clearTimeout(timer);
        this.waiting.delete(id);
        resolve(answer);
      };
      const timer = setTimeout(() => {
        this.log(`No verdict came in time, so a bot's message passed. ${FALLBACK}`);
        settle({});
      }, VERDICT_MS);
      this.waiting.set(id, settle);
      this.tell({ ...request, id });
    });
  }

  // People must never wait, so the child says in advance whose messages are worth waiting for.
  mayBeSuppressed({ OriginatingChannel: channel, SenderId: sender, SenderIsBot: flagged }) {
    const listed = (kind) => [channel, "*"].some((name) => this.senders[kind]?.[name]?.includes(String(sender)));
    return listed("bots") || (flagged === true && !listed("people"));
  }
}
