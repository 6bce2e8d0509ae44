import { lazy, type Ref, Suspense } from "react";
import { cx } from "../ui";
import css from "./Editor.module.css";

export interface EditorHandle {
  selection(): { from: number; to: number };
  /** Replaces a range, by default the selection, as a step that can be undone. */
  insert(text: string, range?: { from: number; to: number }): void;
  /** Puts the cursor at an offset, and shows it. */
  goTo(offset: number): void;
}

/** A fault to underline until the text is edited. Lines and columns count from 1. */
export interface Problem {
  message: string;
  line?: number | null;
  column?: number | null;
  /** Underlines the rest of the line, and not one word. */
  isVague?: boolean;
}

export interface EditorProps {
  label: string;
  value: string;
  onChange?: (value: string) => void;
  language?: "sql" | "python" | "javascript";
  readOnly?: boolean;
  placeholder?: string;
  minLines?: number;
  maxLines?: number;
  /** Takes its parent's height, with line numbers and no border. Tab then indents, and Escape lets it leave. */
  fill?: boolean;
  autoFocus?: boolean;
  /** In SQL, completes keywords, functions, and the lake's tables and columns. */
  complete?: boolean;
  /** Where bare names lead, as SQL spells it. */
  namespace?: string;
  /** Further columns to complete. */
  columns?: readonly string[];
  problem?: Problem | null;
  /** For Ctrl+Enter, and with Shift for `all`. It also marks the statement at the cursor. */
  onRun?: (all: boolean) => void;
  onSelect?: (hasSelection: boolean) => void;
  /** The cursor and the steps to undo are kept under this name while the editor is away. */
  memory?: string;
  ref?: Ref<EditorHandle>;
}

const CodeView = lazy(async () => ({ default: (await import("./CodeView")).CodeView }));

export function Editor(props: EditorProps) {
  const { fill, readOnly, value, minLines = readOnly ? 1 : 3, maxLines = 20 } = props;
  return (
    <div
      className={cx(css.editor, fill ? css.fill : css.boxed, readOnly && css.readOnly)}
      style={{ "--min-lines": minLines, "--max-lines": maxLines } as object}
    >
      <Suspense fallback={<pre className={css.waiting}>{value}</pre>}>
        <CodeView {...props} />
      </Suspense>
    </div>
  );
}
