import {
  autocompletion,
  closeCompletion,
  type CompletionSource,
  selectedCompletion,
} from "@codemirror/autocomplete";
import { SQLDialect } from "@codemirror/lang-sql";
import { type Extension, Prec } from "@codemirror/state";
import { Decoration, EditorView, keymap } from "@codemirror/view";
import { suggest, type Vocabulary } from "./complete";
import { KEYWORDS, RARE_KEYWORDS } from "./keywords";
import { splitStatements, statementAt } from "./tokens";

const TYPES =
  "array bigint binary boolean date decimal double float int integer map smallint string struct timestamp timestamp_ntz tinyint";
const RANKS = { column: 30, table: 20, namespace: 10, keyword: 5, function: 0 };
/** Beyond this many characters, finding the statement at each move of the cursor would be felt. */
const MARKED_UP_TO = 100_000;

const dialect = SQLDialect.define({
  keywords: [...KEYWORDS, ...RARE_KEYWORDS].join(" ").toLowerCase(),
  types: TYPES,
  builtin: "avg coalesce count max min round sum",
  backslashEscapes: true,
  doubleDollarQuotedStrings: true,
  identifierQuotes: '`"',
  specialVar: "?",
});

/** After a word that is already whole, Enter starts a line as it would with no list open. */
const enterAfterWholeWord = Prec.highest(
  keymap.of([
    {
      key: "Enter",
      run(view) {
        const { state } = view;
        const word = state.wordAt(state.selection.main.head);
        const typed = word && state.sliceDoc(word.from, word.to).toLowerCase();
        const chosen = selectedCompletion(state);
        if (typeof chosen?.apply === "string" && chosen.apply.toLowerCase() === typed) closeCompletion(view);
        return false;
      },
    },
  ]),
);

/** Without a vocabulary, nothing is completed. */
export function sqlLanguage(vocabulary: () => Vocabulary | undefined): Extension {
  const source: CompletionSource = async ({ state, pos, explicit }) => {
    const words = vocabulary();
    const found = words && (await suggest(state.doc.toString(), pos, words, explicit));
    if (!found) return null;
    const isQuoted = /["`]/.test(state.sliceDoc(found.from, found.from + 1));
    const options = found.options.map((option) => ({ ...option, boost: RANKS[option.type] }));
    // Behind an opening quote, the options are already those that match.
    return { ...found, options, filter: !isQuoted };
  };
  return [dialect.language, enterAfterWholeWord, autocompletion({ override: [source] })];
}

export async function scriptLanguage(name: "python" | "javascript"): Promise<Extension> {
  const language =
    name === "python"
      ? (await import("@codemirror/lang-python")).python()
      : (await import("@codemirror/lang-javascript")).javascript();
  return [language, autocompletion()];
}

const statementLine = Decoration.line({ class: "cm-statement" });

/** Among several statements, a bar beside the one that would run. */
export const markedStatement = EditorView.decorations.compute(["doc", "selection"], ({ doc, selection }) => {
  const text = doc.length > MARKED_UP_TO || !selection.main.empty ? "" : doc.toString();
  const statement = splitStatements(text).length > 1 && statementAt(text, selection.main.head);
  if (!statement) return Decoration.none;
  const first = doc.lineAt(statement.from).number;
  const length = doc.lineAt(statement.to).number - first + 1;
  return Decoration.set(Array.from({ length }, (_, at) => statementLine.range(doc.line(first + at).from)));
});
