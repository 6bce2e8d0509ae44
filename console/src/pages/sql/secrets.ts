import { splitStatements, tokenize } from "../../editor/tokens";

/** In the statements that start so, any text may be a credential. */
const ABOUT_SECRETS = /^(CREATE|ALTER)\s+(OR\s+REPLACE\s+)?(USER|ALERT\s+CHANNEL)\b/i;
const SECRET_KEY =
  /password|passwd|secret|credential|token|tls.key|(access|account|private|api).key|authorization/i;
const SECRET_TEXT = /:\/\/[^/@]*:.*@|[?&;](sig|signature|token|password)=|\bvatns?_[0-9a-f]{16}_/is;

/** The SQL with stars for its passwords, keys and tokens, as it is stored in the browser and in the lake. */
export function withoutSecrets(sql: string): string {
  return splitStatements(sql).reduceRight((script, { from, text, verb }) => {
    const tokens = tokenize(text).filter(
      ({ kind, text }) => kind !== "comment" && text !== "=" && text !== ">",
    );
    return tokens.reduceRight((rest, token, at) => {
      if (token.kind !== "text" && !(token.kind === "open" && token.text.startsWith("'"))) return rest;
      const key = tokens[at - 1];
      // In a query, `token = 'x'` is a condition, while `token => 'x'` is an argument.
      const isOption =
        ["CREATE", "ALTER", "COPY", "CALL"].includes(verb) || text.slice(key?.to, token.from).includes("=>");
      const isValue = !/^\s*=/.test(text.slice(token.to, token.to + 20));
      const isSecret =
        SECRET_TEXT.test(token.text) ||
        (isValue && (ABOUT_SECRETS.test(text) || (isOption && SECRET_KEY.test(key?.text ?? ""))));
      return isSecret ? `${rest.slice(0, from + token.from)}'***'${rest.slice(from + token.to)}` : rest;
    }, script);
  }, sql);
}

/** Whether a statement has stars in a secret's place. Running it would make them the password. */
export function hasStars(statement: string): boolean {
  const filled = statement.replaceAll("'***'", "'filled'");
  return withoutSecrets(filled).split("'filled'").length < filled.split("'filled'").length;
}
