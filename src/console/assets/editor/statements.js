// Cuts a script into its statements, as the server counts them.

/**
 * @typedef {object} Statement
 * @property {string} text On one line, without comments.
 * @property {number} start
 * @property {number} end After its semicolon.
 */

const PIECE =
  /--.*|\/\*[\s\S]*?(?:\*\/|$)|\$\$[\s\S]*?(?:\$\$|$)|'[^']*'?|"[^"]*"?|`[^`]*`?|\w+|[\s\S]/g;
/** Statements that are run, where a `SELECT` is registered. */
const COMMAND =
  /^(alter|begin|create|desc|describe|drop|execute|explain|insert|reset|set|show|stop)\b/i;
/** The server counts each insert of a statement set, and not what stands around them. */
const BRACKET = /^(end|begin statement set)$/i;

/** @param {string} script */
export function statementsOf(script) {
  /** @type {Statement[]} */
  const statements = [];
  let [text, start] = ["", 0];
  /** @param {number} end */
  function close(end) {
    const line = text.replace(/\s+/g, " ").trim();
    if (line && !BRACKET.test(line)) statements.push({ text: line, start, end });
    [text, start] = ["", end];
  }
  for (const { 0: piece, index } of script.matchAll(PIECE)) {
    if (piece === ";") close(index + 1);
    else text += /^(--|\/\*)/.test(piece) ? " " : piece;
  }
  close(script.length);
  return statements;
}

/** @param {string} sql */
export function isScript(sql) {
  const statements = statementsOf(sql);
  return statements.length > 1 || COMMAND.test(statements[0]?.text ?? "");
}

/**
 * The script from one statement on. Its settings stay, and so do its lines and columns.
 * @param {string} script
 * @param {Statement} first
 */
export function restOf(script, first) {
  const settings = statementsOf(script.slice(0, first.start)).filter(({ text }) =>
    /^(re)?set\b/i.test(text),
  );
  const isSetting = (/** @type {number} */ at) =>
    settings.some(({ start, end }) => start <= at && at < end);
  const head = script
    .slice(0, first.start)
    .replace(/[^\n]/gu, (it, at) => (isSetting(at) ? it : " "));
  return { sql: head + script.slice(first.start), settings: settings.length };
}
