import { SquareTerminal } from "lucide-react";
import { editorTarget } from "./address";
import { LinkButton } from "./Button";
import { CopyButton } from "./Copy";
import { t } from "./messages";
import css from "./Text.module.css";

/** Comments, strings, quoted names, numbers, and words in capitals, as the console and the server write keywords. */
const TOKEN =
  /(--(?:[ \t].*|$)|\/\*[^]*?\*\/|'(?:[^'\\]|\\[^])*'|`[^`]*`|"[^"]*"|\b\d+(?:\.\d+)?\b|\b[A-Z][A-Z_]+\b)/m;

function classOf(token: string): string | undefined {
  if (/^[-/]/.test(token)) return css.comment;
  if (token.startsWith("'")) return css.string;
  if (/^\d/.test(token)) return css.number;
  return /^[A-Z]/.test(token) ? css.keyword : undefined;
}

export interface SqlBlockProps {
  sql: string;
  /** Offers to open it in the editor, by way of the address. Turn it off for SQL that holds a secret. */
  editable?: boolean;
  maxHeight?: number | string;
}

/** SQL to read and copy. */
export function SqlBlock({ sql, editable = true, maxHeight = 320 }: SqlBlockProps) {
  return (
    <div className={css.block}>
      <pre tabIndex={0} style={{ maxHeight }}>
        {sql.split(TOKEN).map((piece, place) =>
          place % 2 ? (
            <span key={place} className={classOf(piece)}>
              {piece}
            </span>
          ) : (
            piece
          ),
        )}
      </pre>
      <div className={css.tools}>
        {editable && (
          <LinkButton
            small
            variant="ghost"
            icon={SquareTerminal}
            label={t.openInEditor}
            {...editorTarget(sql)}
          />
        )}
        <CopyButton text={sql} label={t.copySql} />
      </div>
    </div>
  );
}

/** A line for a shell, to read and copy. */
export function CommandBlock({ command }: { command: string }) {
  return (
    <div className={css.block}>
      <pre>{command}</pre>
      <div className={css.tools}>
        <CopyButton text={command} />
      </div>
    </div>
  );
}
