// A pipe between OpenClaw's hooks and loopguard's Python child, which makes every decision and words every text.
import { Child } from "./child.mjs";

const FIELDS = [
  "OriginatingChannel", "OriginatingTo", "AccountId", "ChatId", "NativeChannelId", "ChatType", "SessionKey",
  "SenderId", "SenderIsBot", "SenderName", "ConversationLabel", "MessageSid", "MessageThreadId", "ReplyToId",
  "Timestamp", "InputProvenance",
];
const LONGEST_TEXT = 65536;
const LONGEST_COMMAND = 600;
// Mentions may come first, as `<@U1> (Name)` or `@name`. Telegram may add `@bot` to the command.
const COMMAND = /^\s*(?:<@[^>]*>(?: \([^)]*\))?\s*|@\S+\s+){0,4}\/loopguard(?:@\w+)?(?:\s+(.*))?$/is;
const RESUMED = "[System] Your previous turn was interrupted by a gateway restart";

// register() runs more than once, and inside an agent's run only the hooks of its "discovery" copy fire.
const shared = (globalThis[Symbol.for("loopguard")] ??= {});

const cut = (text, length = LONGEST_TEXT) => (typeof text === "string" ? text.slice(0, length) : undefined);
const tell = (request) => void shared.child?.tell(request);

async function screen(child, { ctx }, hook) {
  const request = { type: "message", ...Object.fromEntries(FIELDS.map((name) => [name, ctx[name]])) };
  request.RawBody = cut(ctx.RawBody);
  const texts = [ctx.commandText, ctx.RawBody].map((text) => cut(text, LONGEST_COMMAND) ?? "");
  const command = texts.map((text) => COMMAND.exec(text)).find(Boolean);
  if (command) request.command = command[1] ?? "";
  if (!(command || child.mayBeSuppressed(ctx))) return tell(request);

  const { veto, say } = await child.ask(request);
  if (!veto && !command) return undefined; // a command never goes to the model, even while the child is out
  const queuedFinal = Boolean(say) && hook.dispatcher.sendFinalReply({ text: say });
  hook.recordProcessed(say ? "completed" : "skipped", { reason: `loopguard_${veto ?? "command"}` });
  hook.markIdle("message_completed");
  return { handled: true, queuedFinal, counts: hook.dispatcher.getQueuedCounts() };
}

async function beginRun({ cleanedBody }, { runId, trigger, sessionKey, channel, accountId, chatId, senderId }) {
  const request = { type: "run", runId, trigger, sessionKey, channel, accountId, chatId, senderId };
  if (!cleanedBody?.startsWith(RESUMED)) return tell(request);
  const answer = await shared.child?.ask({ ...request, type: "resume" });
  return answer?.veto ? { handled: true } : undefined;
}

// No one hook sees every way of replying. The child counts a reply once, however many of them report it.
function reportReplies(api) {
  api.on("reply_payload_sending", ({ payload }, { channelId, accountId, sessionKey, runId, messageId }) =>
    tell({ type: "reply", text: cut(payload?.text), channelId, accountId, sessionKey, runId, messageId }));
  api.on("after_tool_call", ({ toolName, params, error, runId }, ctx) => {
    if (toolName !== "message" || error) return;
    const text = cut(params?.message ?? params?.text ?? params?.caption);
    tell({ type: "tool", action: params?.action, text, sessionKey: ctx.sessionKey, runId: runId ?? ctx.runId });
  });
  api.on("message_sent", ({ success, to, content, runId, sessionKey }, ctx) =>
    tell({
      type: "sent", success, to, text: cut(content), channelId: ctx.channelId, accountId: ctx.accountId,
      sessionKey: sessionKey ?? ctx.sessionKey, runId: runId ?? ctx.runId,
    }));
  api.on("llm_output", ({ runId, usage }) => tell({ type: "cost", runId, cost: usage?.cost?.total }));
}

// This way of posting fires no hook, so a notice is never taken for a reply.
async function post(api, { channel, accountId, to, text }) {
  const adapter = await api.runtime.channel.outbound.loadAdapter(channel);
  if (!adapter?.sendText) throw new Error(`the channel ${channel} is not running`);
  await adapter.sendText({ cfg: api.runtime.config.current(), accountId: accountId ?? undefined, to, text });
}

export default {
  id: "loopguard",
  register(api) {
    if (!["full", "discovery"].includes(api.registrationMode)) return;
    const config = api.pluginConfig ?? {};
    if (!config.python) return api.logger.warn("[loopguard] Not set up: run `loopguard openclaw install`.");
    const child = () => (shared.child ??= new Child(config, api.logger, (notice) => post(api, notice)));
    const stop = () => {
      shared.child?.stop();
      shared.child = undefined;
    };
    if (api.registrationMode === "full") {
      api.registerService({ id: "loopguard", start: () => void (stop(), child()), stop });
    }
    api.on("reply_dispatch", (event, hook) => (event.isTailDispatch ? undefined : screen(child(), event, hook)), {
      priority: 1_000_000,
    });
    api.on("before_agent_reply", beginRun, { priority: 1_000_000 });
    reportReplies(api);
  },
};
