import {
  acceptCompletion,
  closeBrackets,
  closeBracketsKeymap,
  closeCompletion,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyField, historyKeymap, indentWithTab } from "@codemirror/commands";
import { bracketMatching, indentOnInput, indentUnit } from "@codemirror/language";
import { type Diagnostic, setDiagnostics } from "@codemirror/lint";
import { search, searchKeymap } from "@codemirror/search";
import { Annotation, Compartment, EditorState } from "@codemirror/state";
import {
  EditorView,
  highlightActiveLineGutter,
  highlightSpecialChars,
  keymap,
  lineNumbers,
  placeholder,
} from "@codemirror/view";
import { useEffect, useImperativeHandle, useLayoutEffect, useRef } from "react";
import { messages } from "../i18n";
import type { EditorProps, Problem } from "./Editor";
import { markedStatement, scriptLanguage, sqlLanguage } from "./languages";
import { theme } from "./theme";
import { offsetOf } from "./tokens";
import { lakeVocabulary } from "./vocabulary";

const phrases = messages<Record<string, string>>(
  {},
  {
    Find: "查找",
    Replace: "替换为",
    next: "下一个",
    previous: "上一个",
    all: "全部",
    "match case": "区分大小写",
    regexp: "正则表达式",
    "by word": "全字匹配",
    replace: "替换",
    "replace all": "全部替换",
    close: "关闭",
    Completions: "补全建议",
  },
);

const FIELDS = { history: historyField };
const remembered = new Map<string, { doc: string }>();
/** Marks a change that came from the `value`, and so is no news to its owner. */
const given = Annotation.define<true>();
const [grammar, options] = [new Compartment(), new Compartment()];

function diagnosticOf(text: string, { message, line, column, isVague }: Problem): Diagnostic[] {
  const at = line && column ? offsetOf(text, line, column) : undefined;
  if (at === undefined) return [];
  const word =
    (isVague ? /^.*/ : /^([\p{L}\p{N}_]+|`[^`\n]*`|"[^"\n]*"|'[^'\n]*'|\S)/u).exec(text.slice(at))?.[0] ?? "";
  // Where something is missing, the last word before the gap is marked.
  const from = word ? at : at - (/\S{0,40}$/.exec(text.slice(Math.max(0, at - 40), at))?.[0].length ?? 0);
  return [{ from, to: at + word.length, severity: "error", message }];
}

/** Left to itself, Chrome gives text typed over a selection an inline style, which the content policy refuses. */
const typeOverSelection = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    const shown = getSelection();
    const range = shown?.rangeCount ? shown.getRangeAt(0) : undefined;
    if (inputType !== "insertText" || !data || !range || range.collapsed || view.state.readOnly) return false;
    // The editor hears of a selection only a moment after the browser has made it.
    if (view.state.selection.main.empty) {
      const anchor = view.posAtDOM(range.startContainer, range.startOffset);
      view.dispatch({ selection: { anchor, head: view.posAtDOM(range.endContainer, range.endOffset) } });
    }
    const { from, to } = view.state.selection.main;
    const insert = () =>
      view.state.update(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
    const handlers = view.state.facet(EditorView.inputHandler);
    if (!handlers.some((handle) => handle(view, from, to, data, insert))) view.dispatch(insert());
    return true;
  },
});

function createView(parent: HTMLElement, props: () => EditorProps): EditorView {
  const { value, fill, memory, onRun } = props();
  const run = (all: boolean) => (view: EditorView) => {
    closeCompletion(view);
    props().onRun?.(all);
    return props().onRun !== undefined;
  };
  const extensions = [
    EditorView.cspNonce.of(document.querySelector<HTMLElement>("meta[property=csp-nonce]")?.nonce ?? ""),
    EditorState.phrases.of(phrases),
    theme,
    history(),
    highlightSpecialChars(),
    indentOnInput(),
    bracketMatching(),
    closeBrackets(),
    typeOverSelection,
    search({ top: true }),
    fill ? [lineNumbers(), highlightActiveLineGutter()] : EditorView.lineWrapping,
    fill && onRun ? markedStatement : [],
    keymap.of([
      { key: "Mod-Enter", run: run(false), shift: run(true) },
      { key: "Tab", run: acceptCompletion },
      ...(fill && !props().readOnly ? [indentWithTab] : []),
      ...closeBracketsKeymap,
      ...defaultKeymap,
      ...historyKeymap,
      ...(fill ? searchKeymap : []),
    ]),
    grammar.of([]),
    options.of([]),
    EditorView.updateListener.of(({ state, docChanged, selectionSet, transactions }) => {
      if (docChanged && !transactions.some((one) => one.annotation(given)))
        props().onChange?.(state.doc.toString());
      if (docChanged || selectionSet) props().onSelect?.(!state.selection.main.empty);
    }),
    EditorState.transactionExtender.of(({ docChanged, startState }) =>
      docChanged && props().problem ? { effects: setDiagnostics(startState, []).effects } : null,
    ),
  ];
  const kept = memory === undefined ? undefined : remembered.get(memory);
  const state =
    kept?.doc === value
      ? EditorState.fromJSON(kept, { extensions }, FIELDS)
      : EditorState.create({ doc: value, extensions });
  return new EditorView({
    parent,
    state,
    scrollTo: kept && EditorView.scrollIntoView(state.selection.main, { y: "center" }),
  });
}

export function CodeView(props: EditorProps) {
  const { ref, label, value, language = "sql", readOnly = false, placeholder: hint = "", problem } = props;
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const latest = useRef(props);
  useLayoutEffect(() => {
    latest.current = props;
  });

  useLayoutEffect(() => {
    if (!parent.current) return;
    const { memory, autoFocus, onSelect } = latest.current;
    const created = (view.current = createView(parent.current, () => latest.current));
    if (autoFocus) created.focus();
    onSelect?.(!created.state.selection.main.empty);
    return () => {
      if (memory !== undefined) remembered.set(memory, created.state.toJSON(FIELDS) as { doc: string });
      created.destroy();
    };
  }, []);

  useLayoutEffect(() => {
    const doc = view.current?.state.doc;
    if (!doc || doc.toString() === value) return;
    view.current?.dispatch({
      changes: { from: 0, to: doc.length, insert: value },
      annotations: given.of(true),
    });
  }, [value]);

  useLayoutEffect(() => {
    const attributes = { "aria-label": label, tabindex: "0" };
    const extensions = [
      EditorView.contentAttributes.of(attributes),
      EditorState.readOnly.of(readOnly),
      hint ? placeholder(hint) : [],
    ];
    view.current?.dispatch({ effects: options.reconfigure(extensions) });
  }, [label, readOnly, hint]);

  useLayoutEffect(() => {
    let isWanted = true;
    const vocabulary = () => {
      const { complete, namespace, columns } = latest.current;
      return complete || columns ? lakeVocabulary(namespace, columns) : undefined;
    };
    const indent = indentUnit.of(language === "python" ? "    " : "  ");
    const apply = (extension: ReturnType<typeof sqlLanguage>) =>
      isWanted && view.current?.dispatch({ effects: grammar.reconfigure([extension, indent]) });
    if (language === "sql") apply(sqlLanguage(vocabulary));
    // Without its colours, a script can still be edited.
    else scriptLanguage(language).then(apply, () => undefined);
    return () => void (isWanted = false);
  }, [language]);

  const { message, line, column, isVague } = problem ?? {};
  useEffect(() => {
    const state = view.current?.state;
    if (!state) return;
    const marks =
      message === undefined ? [] : diagnosticOf(state.doc.toString(), { message, line, column, isVague });
    view.current?.dispatch(setDiagnostics(state, marks));
  }, [message, line, column, isVague]);

  useImperativeHandle(
    ref,
    () => ({
      selection: () => view.current?.state.selection.main ?? { from: 0, to: 0 },
      insert(text, range = view.current?.state.selection.main) {
        if (!range) return;
        const { from, to } = range;
        view.current?.dispatch({
          changes: { from, to, insert: text },
          selection: { anchor: from + text.length },
          scrollIntoView: true,
        });
        view.current?.focus();
      },
      goTo(offset) {
        view.current?.dispatch({
          selection: { anchor: Math.min(offset, view.current.state.doc.length) },
          scrollIntoView: true,
        });
        view.current?.focus();
      },
    }),
    [],
  );

  return <div ref={parent} />;
}
