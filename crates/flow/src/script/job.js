// Gives a job its globals.
(execute, write, helpers, facts) => {
  const plain = (_, value) =>
    typeof value === "bigint" ? String(value) : value instanceof Map ? Object.fromEntries(value) : value;
  const shown = (value) =>
    typeof value === "object" && value !== null && !(value instanceof Error) ? JSON.stringify(value, plain) : String(value);
  const at = (level) => (...values) => write(level, values.map(shown).join(" "));
  globalThis.run = Object.freeze(JSON.parse(facts));
  globalThis.window_start = run.window_start;
  globalThis.window_end = run.window_end;
  globalThis.log = at("info");
  globalThis.console = { log, info: log, warn: at("warn"), error: at("error") };
  globalThis.sql = (text, params = []) => {
    if (typeof text !== "string" || !Array.isArray(params)) {
      throw new TypeError("sql takes a statement, and an array with a value for each ? or $1");
    }
    return execute(helpers, text, params);
  };
}
