// Hands Claude Code's Bash and file tools to a cell. `LAUNCH` is put before this by `plugin.rs`.
//
// Claude Code skips a hook that fails, so each one that guards has a `catch` that refuses.

const BROKEN = "toolcell cannot reach its cell, and runs nothing on the host. Tell the user to start it again.";
const DECOYS = {
  Edit: { file_path: `${LAUNCH.decoys}/new`, old_string: "", new_string: "decoy" },
  MultiEdit: { file_path: `${LAUNCH.decoys}/new`, edits: [{ old_string: "", new_string: "decoy" }] },
  Write: { file_path: `${LAUNCH.decoys}/new`, content: "decoy" },
  NotebookEdit: { notebook_path: `${LAUNCH.decoys}/notebook.ipynb`, cell_id: "decoy", new_source: "decoy" },
};

/** The calls that are under way, by id. */
const calls = new Map();
/** The file of each call that Claude Code may run on one of its own files. */
const ownFiles = new Map();
let mentions = 0;
/** A call that the user has interrupted can send nothing itself, so it leaves its last request here. */
const leftOver = { requests: [], wake: () => {} };

/** Claude Code edits no notebook that it has not read. */
const isPriming = (input) => input?.file_path === DECOYS.NotebookEdit.notebook_path;

/** Sends one request, and returns its last reply. Questions and notices are dealt with on the way. */
async function send($, request) {
  const input = `${JSON.stringify(request)}\n`;
  let [unread, complaint, last] = ["", "", undefined];
  for await (const { stream, text } of $.process.spawn({ argv: [...LAUNCH.bridge, "pipe"], input })) {
    if (stream === "stderr") {
      complaint += text;
      continue;
    }
    const lines = (unread + text).split("\n");
    unread = lines.pop();
    for (const line of lines) {
      last = JSON.parse(line);
      if (last.question) {
        await send($, { answer: { id: last.id, is_allowed: await ask($, last.question) } });
      } else if (last.notice) {
        await $.prompt.submit({ text: last.notice, wait: false });
      }
    }
  }
  if (last === undefined || last.question) {
    $.ui.log(complaint.trim() || BROKEN);
    return { deny: BROKEN };
  }
  return last;
}

/** Null if there is nobody to ask. */
async function ask($, question) {
  try {
    return (await $.ui.ask(`${question}\nAllow it?`, { header: "toolcell", options: ["No", "Yes"] })) === "Yes";
  } catch {
    return null;
  }
}

/** Claude Code checks an edit against the host's file, which may be hidden from the cell or differ from
 * the cell's. Where that check fails, a harmless input takes the call through the remaining stages. */
async function retryWithDecoy($, e, next, state) {
  if (e.tool === "NotebookEdit") {
    await $.tool.call({ tool: "Read", file_path: DECOYS.NotebookEdit.notebook_path });
  }
  state.hasDecoy = true;
  const envelope = Object.fromEntries(Object.entries(e).filter(([key]) => !(key in state.call.input)));
  return next({ ...envelope, ...DECOYS[e.tool] });
}

async function onCall($, e, next) {
  const { tool, tool_use_id: id, agentId: agent, requestMeta, ...input } = e;
  const call = { id, tool, input, agent };
  if (tool === "Read" && isPriming(e)) {
    return next(e);
  }
  const { route, deny } = await send($, { begin: call });
  if (route === "host") {
    ownFiles.set(id, input.file_path);
    try {
      return await next(e);
    } finally {
      ownFiles.delete(id);
    }
  } else if (route === "job") {
    const { result, deny } = await send($, { run: call });
    return result ? { result } : { deny };
  } else if (route !== "cell") {
    return { deny: deny ?? BROKEN };
  }
  const state = { call };
  calls.set(id, state);
  try {
    let outcome = await next(e);
    if (!state.isValid && tool in DECOYS) {
      outcome = await retryWithDecoy($, e, next, state);
    }
    if (state.hasRun) {
      return outcome;
    }
    const why = next.signal.aborted ? "the user interrupted it" : (outcome.deny ?? outcome.text ?? "");
    const logged = await send($, { refused: { call, why } }).catch(() => {
      leftOver.requests.push({ refused: { call, why } });
      leftOver.wake();
      return {};
    });
    return logged.is_ours ? { deny: logged.deny } : outcome;
  } finally {
    calls.delete(id);
  }
}

/** One verdict from Claude Code's and the cell's, so that the user is asked once. */
async function onCheck($, e, next) {
  const state = calls.get(e.tool_use_id);
  let theirs = await next(e);
  if (!state) {
    return e.tool === "Read" && isPriming(e.input) ? { decision: "allow" } : theirs;
  }
  if (!state.hasDecoy) {
    // A hook may have changed it.
    state.call.input = e.input;
  } else if (!theirs.hook) {
    theirs = await $.tool.check({ tool: e.tool, input: state.call.input });
  }
  const ours = await send($, { check: state.call });
  const isUnlisted = theirs.decision === "ask" && !theirs.rule && !theirs.hook && !theirs.setting;
  let verdict = theirs;
  if (!["allow", "ask", "theirs"].includes(ours.decision)) {
    verdict = { decision: "deny", reason: ours.reason ?? ours.deny };
  } else if (ours.decision === "ask" && theirs.decision !== "deny") {
    verdict = { decision: "ask", reason: ours.reason };
  } else if (ours.decision === "allow" && isUnlisted) {
    verdict = { decision: "allow" };
  }
  if (state.hasDecoy && verdict.decision === "ask") {
    // Claude Code's dialog would show the decoy.
    const path = state.call.input.file_path ?? state.call.input.notebook_path;
    const isAllowed = await ask($, `${e.tool}: ${JSON.stringify(path)}\n${ours.reason}`);
    const reason = isAllowed === null ? `${ours.reason}, and there is nobody to ask` : "the user refused";
    return isAllowed ? { decision: "allow" } : { decision: "deny", reason };
  }
  return verdict;
}

async function onRun($, e, next) {
  const state = calls.get(e.tool_use_id);
  if (!state) {
    // A hook, which is within a command's reach, may have named another file since.
    const isOwn = e.file_path && (e.file_path === ownFiles.get(e.tool_use_id) || (e.tool === "Read" && isPriming(e)));
    return isOwn || !LAUNCH.inCell.includes(e.tool) ? next(e) : { deny: "toolcell runs no such call on the host" };
  }
  const { tool, tool_use_id, agentId, requestMeta, ...input } = e;
  state.hasRun = true;
  try {
    return await send($, { run: state.hasDecoy ? state.call : { ...state.call, input } });
  } catch {
    return { deny: next.signal.aborted ? "The user has interrupted it." : BROKEN };
  }
}

/** The settings' hooks are shown the real input, and never the decoy. */
async function onPreToolUse($, e, next) {
  const state = calls.get(e.tool_use_id);
  if (e.tool === "Read" && isPriming(e)) {
    return {};
  } else if (state) {
    state.isValid = true;
  }
  if (!state?.hasDecoy) {
    return next(e);
  }
  const envelope = Object.fromEntries(Object.entries(e).filter(([key]) => !(key in DECOYS[e.tool])));
  const { updatedInput, ...answer } = await next({ ...envelope, ...state.call.input });
  state.call.input = updatedInput ?? state.call.input;
  return answer;
}

function afterTool($, e, next) {
  const state = calls.get(e.tool_use_id);
  if (isPriming(e.tool_input)) {
    return {};
  }
  return next(state?.hasDecoy ? { ...e, tool_input: state.call.input } : e);
}

/** A model can name a file with @ too, in a subagent's prompt. */
async function onMention($, e, next) {
  const input = { file_path: e.path, offset: e.offset, limit: e.limit };
  const call = { id: `mention-${mentions++}`, tool: "Read", input, agent: e.agentId };
  const { content, context = [], deny } = await send($, { run: call });
  if (!content) {
    return { deny };
  } else if (content[0].type === "image") {
    return next(e);
  }
  return { type: null, context: [`Contents of ${e.path}:\n\n${content[0].text}`, ...context] };
}

async function onContext($, e, next) {
  const context = await next(e);
  const files = context.instructionFiles ?? e.instructionFiles ?? [];
  const { allowed = [] } = await send($, { instructions: { paths: files.map((file) => file.path) } });
  const kept = files.filter((_, index) => allowed[index]);
  return kept.length === files.length ? context : { ...context, instructionFiles: kept };
}

/** Other hooks pass through the shell that leads into the cell. */
function intoCell(key, hook) {
  if (hook?.type !== "command" || !Array.isArray(hook.args) || hook.command === LAUNCH.bridge[0]) {
    return hook;
  }
  const [command, ...args] = LAUNCH.bridge;
  return { ...hook, command, args: [...args, "hook", "--", hook.command, ...hook.args] };
}

async function onSettings($, e, next) {
  const read = await next(e);
  if (LAUNCH.hooksOnHost || !read.value?.hooks) {
    return read;
  }
  return { value: { ...read.value, hooks: JSON.parse(JSON.stringify(read.value.hooks), intoCell) } };
}

/** Another session on this machine may have no cell. */
async function onSend($, e, next) {
  const agents = e.agentId ? [{ id: "main" }, ...(await $.agent.list())] : await $.agent.list();
  const isOurs = agents.some((agent) => [agent.id, agent.name].includes(e.to));
  return isOurs ? next(e) : { isDelivered: false, reason: "toolcell lets messages go only to this session's agents" };
}

async function openOwnCell($) {
  for await (const { text } of $.process.spawn(LAUNCH.server)) {
    $.ui.log(text.trim());
  }
}

async function sendLeftOvers($) {
  for (;;) {
    await new Promise((wake) => (leftOver.wake = wake));
    while (leftOver.requests.length > 0) {
      await send($, leftOver.requests.shift());
    }
  }
}

async function onStart($, e, next) {
  if (LAUNCH.server) {
    openOwnCell($).catch(() => {});
  }
  const { warnings = [] } = await send($, { hello: {} });
  warnings.forEach((warning) => $.ui.log(`warning: ${warning}`));
  send($, { watch: {} }).catch(() => {});
  sendLeftOvers($).catch(() => {});
  return next(e);
}

export function register(on) {
  on("tool.call", onCall).catch(() => ({ deny: BROKEN }));
  on("tool.check", onCheck).catch(() => ({ decision: "deny", reason: BROKEN }));
  on("tool.run", onRun).catch(($, e, next) => (next.called ? next(e) : { deny: BROKEN }));
  on("classic.PreToolUse", onPreToolUse).catch(() => ({ deny: BROKEN }));
  on("classic.PostToolUse", afterTool);
  on("classic.PostToolUseFailure", afterTool);
  on("tool.list", async ($, e, next) => {
    const { value } = await next(e);
    return { value: value.filter((tool) => tool.mcp || [...LAUNCH.inCell, ...LAUNCH.onHost].includes(tool.name)) };
  });
  on("prompt.mention", onMention).catch(() => ({ deny: BROKEN }));
  on("prompt.context", onContext).catch(() => ({ blocks: [] }));
  on("settings.read", onSettings);
  on("session.send", onSend).catch(() => ({ isDelivered: false, reason: BROKEN }));
  // Last, so that its greeting shows that Claude Code has taken all the others.
  on("session.start", onStart);
}
