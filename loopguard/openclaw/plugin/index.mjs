// A pipe between OpenClaw's hooks and loopguard's Python child, which makes every decision.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const VERDICT_MS = 5000;
const PING_MS = 1000;
const HUNG_PINGS = 6; // counted rather than timed, so that a stalled gateway does not blame the child
const STARTING_PINGS = 30;
const LONGEST_BACKOFF_MS = 60000;
const FIELDS = [
  "OriginatingChannel", "OriginatingTo", "AccountId", "ChatId", "NativeChannelId", "SessionKey", "SenderId",
  "SenderIsBot", "MessageSid", "Timestamp", "RawBody", "InputProvenance",
];
const FALLBACK = "Until it is back, only OpenClaw's built-in guard limits bots, on the channels that it covers.";

class Child {
  waiting = new Map();
  serial = 0;
  backoff = PING_MS;
  senders = {};

  constructor(config, logger) {
    this.config = config;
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
        const answer = JSON.parse(line);
        this.patience = HUNG_PINGS;
        this.senders = answer.senders ?? this.senders;
        this.waiting.get(answer.id)?.(answer.veto);
      } catch {
        this.lost(child, "wrote something that is not JSON");
      }
    });
  }

  ping() {
    if (this.child && this.patience-- <= 0) this.lost(this.child, "is hung");
    this.tell({ type: "ping" });
  }

  lost(child, what) {
    if (child !== this.child) return;
    this.child = undefined;
    child.kill("SIGKILL");
    for (const settle of this.waiting.values()) settle();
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

  // Resolves to the reason for a veto, or to nothing.
  ask(request) {
    if (!this.child) return undefined;
    const id = ++this.serial;
    return new Promise((resolve) => {
      const settle = (veto) => {
        clearTimeout(timer);
        this.waiting.delete(id);
        resolve(veto);
      };
      const timer = setTimeout(() => {
        this.log(`No verdict came in time, so a bot's message passed. ${FALLBACK}`);
        settle();
      }, VERDICT_MS);
      this.waiting.set(id, settle);
      this.tell({ ...request, id });
    });
  }

  // People must never wait, so the child says in advance whose messages are worth waiting for.
  mayBeBot({ OriginatingChannel: channel, SenderId: sender, SenderIsBot: flagged }) {
    const listed = (kind) => [channel, "*"].some((name) => this.senders[kind]?.[name]?.includes(String(sender)));
    return listed("bots") || (flagged === true && !listed("people"));
  }
}

// register() runs more than once, and hooks can move to an instance whose service never started.
const shared = (globalThis[Symbol.for("loopguard")] ??= {});

export default {
  id: "loopguard",
  register(api) {
    if (api.registrationMode !== "full") return;
    const config = api.pluginConfig ?? {};
    if (!config.python) return api.logger.warn("[loopguard] Not set up: run `loopguard openclaw install`.");
    const child = () => (shared.child ??= new Child(config, api.logger));
    const stop = () => {
      shared.child?.stop();
      shared.child = undefined;
    };
    api.registerService({ id: "loopguard", start: () => void (stop(), child()), stop });

    api.on("reply_dispatch", async (event, hook) => {
      if (event.isTailDispatch) return undefined;
      const request = { type: "message", ...Object.fromEntries(FIELDS.map((name) => [name, event.ctx[name]])) };
      request.RawBody = request.RawBody?.slice(0, 65536);
      if (!child().mayBeBot(event.ctx)) return child().tell(request);
      const veto = await child().ask(request);
      if (!veto) return undefined;
      hook.recordProcessed("skipped", { reason: `loopguard_${veto}` });
      hook.markIdle("message_completed");
      return { handled: true, queuedFinal: false, counts: hook.dispatcher.getQueuedCounts() };
    }, { priority: 1_000_000 });

    api.on("message_sent", ({ success, to, sessionKey }, { channelId, accountId, sessionKey: session }) => {
      child().tell({ type: "sent", success, to, channelId, accountId, sessionKey: sessionKey ?? session });
    });
  },
};
