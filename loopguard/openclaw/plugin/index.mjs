// A pipe between OpenClaw's hooks and loopguard's Python child, which makes every decision and words every text.
import { Child } from "./child.mjs";

const FIELDS = [
  "OriginatingChannel", "OriginatingTo", "AccountId", "ChatId", "NativeChannelId", "ChatType", "SessionKey",
  "SenderId", "SenderIsBot", "SenderName", "ConversationLabel", "MessageSid", "MessageThreadId", "ReplyToId",
  "Timestamp", "InputProvenance",
];
const LONGEST_TEXT = 65536;
const START_OF_PROMPT = 1200;
// How long to wait for the child, which normally takes milliseconds. A person must not notice if it is out.
const BOTS_WAIT_MS = 5000;
const OTHERS_WAIT_MS = 1000;
const PREFIX = "[loopguard]";
const FIRST = { priority: 1_000_000 };
const COMMAND = /^\s*\/loopguard(@\w+)?(\s|$)/i;
// The mentions that may come before a command, as each channel spells them by the time that we see them.
// They are narrow, so that a sentence about a command is not taken for one.
const MENTION = String.raw`@\S+|<@[^>]*>(?: \([^)]*\))?|<at [^>]*>[^<]*</at>`;
const MENTION_BY_NAME = {
  discord: String.raw`@[^\s/]+(?: [^\sa-z/][^\s/]*){1,2}`, // such as "@Ops Helper"
  matrix: String.raw`[^:\n]{1,64}:`, // such as "Ops Helper:"
};
const IDS_REMEMBERED = 256;

// register() runs more than once, and inside an agent's run only the hooks of its "discovery" copy fire.
const shared = (globalThis[Symbol.for("loopguard")] ??= {});
shared.commandIds ??= new Set();
shared.vetoedRunIds ??= new Set();

const cut = (text, length = LONGEST_TEXT) => (typeof text === "string" ? text.slice(0, length) : undefined);
const tell = (request) => void shared.child?.tell(request);

async function screenMessage(child, { ctx }, hook) {
  dropMentionsBeforeCommand(ctx);
  const isCommand = COMMAND.test(ctx.commandText ?? "");
  if (isCommand && ctx.MessageSid) remember(shared.commandIds, `${ctx.SessionKey} ${ctx.MessageSid}`);

  const request = { type: "message", isCommand, ...Object.fromEntries(FIELDS.map((name) => [name, ctx[name]])) };
  const { veto } = await child.ask({ ...request, RawBody: cut(ctx.RawBody) }, ctx.SenderIsBot ? BOTS_WAIT_MS : OTHERS_WAIT_MS);
  if (!veto) return undefined;
  hook.recordProcessed("skipped", { reason: `loopguard_${veto}` });
  hook.markIdle("message_completed");
  return { handled: true, queuedFinal: false, counts: hook.dispatcher.getQueuedCounts() };
}

// OpenClaw does this for its own commands, but on several channels not for a plugin's.
function dropMentionsBeforeCommand(ctx) {
  const byName = ctx.WasMentioned && MENTION_BY_NAME[ctx.OriginatingChannel];
  const mentions = new RegExp(`^\\s*(?:(?:${byName ? `${byName}|` : ""}${MENTION})\\s+){1,3}(?=/loopguard\\b)`);
  const found = mentions.exec(cut(ctx.commandText, START_OF_PROMPT) ?? "");
  if (found) ctx.commandText = ctx.CommandBody = ctx.BodyForCommands = ctx.commandText.slice(found[0].length);
}

async function isOwner(api, channel, AccountId, SenderId) {
  const { resolveCommandAuthorization } = await import("openclaw/plugin-sdk/command-auth-native");
  const ctx = { Provider: channel, Surface: channel, OriginatingChannel: channel, AccountId, SenderId };
  return resolveCommandAuthorization({ ctx, cfg: api.runtime.config.current(), commandAuthorized: true }).senderIsOwner;
}

function remember(ids, id) {
  ids.add(id);
  if (ids.size > IDS_REMEMBERED) ids.delete(ids.values().next().value);
}

async function screenRun(child, { cleanedBody }, { runId, trigger, sessionKey, senderId }) {
  const request = { type: "run", runId, trigger, sessionKey, senderId, prompt: cut(cleanedBody, START_OF_PROMPT) };
  request.queued = cleanedBody?.match(/^Queued #\d+/gm)?.length; // how many messages a batch holds
  const { veto } = await child.ask(request, OTHERS_WAIT_MS);
  if (veto && runId) remember(shared.vetoedRunIds, runId);
  return veto ? { handled: true } : undefined;
}

async function runCommand(api, child, { channel, accountId, senderId, gatewayClientScopes, from, to, args }) {
  const isAllowed = gatewayClientScopes?.includes("operator.admin") || (await isOwner(api, channel, accountId, senderId));
  if (!isAllowed) return { suppressReply: true }; // a bot could loop on a refusal
  const answer = await child.ask({ type: "command", channel, accountId, from, to, args }, BOTS_WAIT_MS);
  if (!("say" in answer)) return { text: `${PREFIX} The guard is not answering. Run: loopguard openclaw status` };
  return answer.say ? { text: answer.say } : { suppressReply: true };
}

function reportPostsAndCosts(api) {
  api.on("reply_payload_sending", ({ payload, kind, usageState }, { sessionKey, runId, messageId }) => {
    // OpenClaw posts an error wherever a vetoed run, or a command's handler, says nothing.
    if (shared.vetoedRunIds.has(runId)) return { cancel: true };
    if (!runId && shared.commandIds.has(`${sessionKey} ${messageId}`)) {
      return payload?.text?.includes(PREFIX) ? undefined : { cancel: true };
    }
    const cost = kind === "final" ? usageState?.turnUsd : undefined;
    return tell({ type: "post", text: cut(payload?.text), cost, sessionKey, runId, messageId });
  });
  api.on("after_tool_call", ({ toolName, params, error, runId }, ctx) => {
    tell({ type: "tool", runId: runId ?? ctx.runId });
    if (toolName !== "message" || error) return;
    const text = cut(params?.message ?? params?.text ?? params?.caption);
    tell({ type: "post", action: params?.action, text, runId: runId ?? ctx.runId });
  });
  api.on("message_sent", ({ success, content, runId }, ctx) => {
    if (success) tell({ type: "post", hook: "message_sent", text: cut(content), runId: runId ?? ctx.runId });
  });
  api.on("model_call_started", ({ runId, sessionKey }) => tell({ type: "call", runId, sessionKey }));
  api.on("llm_output", ({ runId, usage }) => tell({ type: "cost", runId, cost: usage?.cost?.total }));
  api.on("subagent_spawned", ({ childSessionKey }, { requesterSessionKey }) => {
    if (requesterSessionKey) tell({ type: "spawned", childSessionKey, requesterSessionKey });
  });
}

// Resolves to why it failed, if it did. This way of posting fires no hook, so a notice is never taken for a reply.
async function send(api, { channel, accountId, to, text }) {
  try {
    const adapter = await api.runtime.channel.outbound.loadAdapter(channel);
    if (!adapter?.sendText) return `the channel ${channel} is not running`;
    await adapter.sendText({ cfg: api.runtime.config.current(), accountId: accountId ?? undefined, to, text });
    return undefined;
  } catch (error) {
    return String(error?.message ?? error);
  }
}

// Sends a test notice, and asks OpenClaw what it makes of the user that it went to.
async function test(api, post) {
  const { channel, userId } = post;
  const result = { error: await send(api, post) };
  if (!userId) return result;
  try {
    const cfg = api.runtime.config.current();
    result.isOwner = await isOwner(api, channel, undefined, userId);
    const accountId = cfg.channels?.[channel]?.defaultAccount ?? "default";
    result.paired = (await api.runtime.channel.pairing.readAllowFromStore({ channel, accountId })).map(String);
  } catch (error) {
    api.logger.warn(`${PREFIX} Could not ask OpenClaw about the owner: ${error?.message ?? error}`);
  }
  return result;
}

async function obey(api, answer) {
  if (answer.send) tell({ type: "sent", error: await send(api, answer.send) });
  if (answer.test) tell({ type: "tested", results: await Promise.all(answer.test.map((post) => test(api, post))) });
}

export default {
  id: "loopguard",
  register(api) {
    if (!["full", "discovery"].includes(api.registrationMode)) return;
    const config = api.pluginConfig ?? {};
    if (!config.python) return api.logger.warn(`${PREFIX} Not set up: run \`loopguard openclaw install\`.`);
    const child = () => (shared.child ??= new Child(config, api.logger, (answer) => obey(api, answer)));
    const stop = () => {
      shared.child?.stop();
      shared.child = undefined;
    };
    if (api.registrationMode === "full") {
      api.registerService({ id: "loopguard", start: () => void (stop(), child()), stop });
    }
    api.registerCommand({
      name: "loopguard",
      description: "Show, hold or release bots that answer each other",
      acceptsArgs: true,
      requireAuth: false, // or OpenClaw would post a refusal. The handler asks it who the owner is
      handler: (ctx) => runCommand(api, child(), ctx),
    });
    api.on("reply_dispatch", (event, hook) => (event.isTailDispatch ? undefined : screenMessage(child(), event, hook)), FIRST);
    // A command such as `openclaw agent --local` runs agents too, but must not start a child of its own.
    api.on("before_agent_reply", (event, ctx) => shared.child && screenRun(shared.child, event, ctx), FIRST);
    reportPostsAndCosts(api);
  },
};
