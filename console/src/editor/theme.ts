/** The editor's look. All its colours are tokens, so it follows the page's theme by itself. */
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { EditorView } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const tint = (colour: string, percent: number) =>
  `color-mix(in srgb, var(--${colour}) ${percent}%, transparent)`;
const icon = (letter: string, colour: string) => ({ content: `"${letter}"`, color: `var(--${colour})` });

const frame = EditorView.theme({
  "&": { color: "var(--text)", fontSize: "12.5px" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--font-mono)", lineHeight: "var(--line)", overflow: "auto" },
  ".cm-content": { padding: "8px 0", caretColor: "var(--text)" },
  ".cm-line": { padding: "0 10px" },
  ".cm-content ::selection": { background: tint("accent", 28) },
  ".cm-placeholder": { color: "var(--text-muted)" },
  ".cm-gutters": { background: "var(--surface)", border: "none", color: "var(--text-muted)" },
  ".cm-lineNumbers .cm-gutterElement": { minWidth: "42px", padding: "0 10px 0 8px", fontSize: "11.5px" },
  ".cm-activeLineGutter": { background: "none", color: "var(--text)" },
  ".cm-statement": { boxShadow: `inset 2px 0 ${tint("accent", 70)}` },
  "&.cm-focused .cm-matchingBracket": { background: tint("accent", 18), borderRadius: "2px" },
  "&.cm-focused .cm-nonmatchingBracket": { background: tint("danger", 18) },
  ".cm-searchMatch": { background: tint("warning", 20) },
  ".cm-searchMatch-selected": { outline: "1px solid var(--warning)" },
  ".cm-lintRange-error": {
    background: "var(--danger-soft)",
    textDecoration: "underline wavy var(--danger)",
    textDecorationSkipInk: "none",
    textUnderlineOffset: "3px",
  },
  ".cm-diagnostic": { maxWidth: "520px", padding: "6px 10px", fontFamily: "var(--font)" },
  ".cm-diagnostic-error": { borderLeft: "3px solid var(--danger)" },
  ".cm-tooltip": {
    overflow: "hidden",
    border: "1px solid var(--border)",
    borderRadius: "var(--radius)",
    background: "var(--surface-raised)",
    boxShadow: "var(--shadow-lg)",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": {
    minWidth: "280px",
    maxHeight: "248px",
    padding: "4px",
    fontFamily: "var(--font-mono)",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": {
    display: "flex",
    alignItems: "center",
    height: "24px",
    padding: "0 8px 0 2px",
    borderRadius: "var(--radius-sm)",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li[aria-selected]": {
    background: "var(--accent-soft)",
    color: "var(--text)",
  },
  ".cm-completionMatchedText": { color: "var(--accent)", fontWeight: "600", textDecoration: "none" },
  ".cm-completionDetail": {
    marginLeft: "auto",
    paddingLeft: "20px",
    color: "var(--text-muted)",
    fontSize: "11px",
    fontStyle: "normal",
  },
  ".cm-completionIcon": { width: "22px", padding: "0", fontSize: "11px", fontWeight: "700", opacity: "1" },
  ".cm-completionIcon-column:after": icon("c", "success"),
  ".cm-completionIcon-table:after": icon("T", "accent"),
  ".cm-completionIcon-namespace:after": icon("N", "warning"),
  ".cm-completionIcon-function:after": icon("f", "accent"),
  ".cm-completionIcon-keyword:after": icon("k", "purple"),
  ".cm-panels": { zIndex: "1", background: "var(--surface-2)", color: "var(--text)" },
  ".cm-panels.cm-panels-top": { borderBottom: "1px solid var(--border)" },
  ".cm-panel.cm-search label": { fontSize: "var(--text-sm)" },
  ".cm-textfield, .cm-button, .cm-button:active": {
    border: "1px solid var(--border-strong)",
    borderRadius: "var(--radius-sm)",
    background: "var(--surface)",
    fontSize: "var(--text-sm)",
  },
});

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.operatorKeyword, tags.null, tags.bool], color: "var(--syntax-keyword)" },
  { tag: [tags.string, tags.regexp], color: "var(--syntax-string)" },
  { tag: tags.special(tags.string), color: "var(--text)" },
  { tag: [tags.number, tags.special(tags.name)], color: "var(--syntax-number)" },
  {
    tag: [tags.typeName, tags.function(tags.variableName), tags.standard(tags.name)],
    color: "var(--syntax-function)",
  },
  { tag: tags.comment, color: "var(--syntax-comment)" },
]);

export const theme = [frame, syntaxHighlighting(colours)];
