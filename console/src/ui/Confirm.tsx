import { type ReactNode, useState } from "react";
import { createStore, useStore } from "../api";
import { FormDialog } from "./Dialog";
import { Field, Input } from "./Field";
import { t } from "./messages";
import { SqlBlock } from "./SqlBlock";

export interface Question {
  /** "Drop demo.orders?" */
  title: string;
  /** What follows from it, and whether it can be undone. */
  message?: ReactNode;
  /** The button's verb. */
  action: string;
  /** True unless said otherwise. */
  danger?: boolean;
  /** The statement that will run. */
  sql?: string;
  /** What must be typed first, when data will be lost for good. */
  typed?: string;
}

const asked = createStore<(Question & { answer: (yes: boolean) => void }) | null>(null);

/** Asks before something destructive: `if (await confirm({…})) drop.mutate()`. */
export function confirm(question: Question): Promise<boolean> {
  asked.get()?.answer(false);
  return new Promise((resolve) => {
    const answer = (yes: boolean) => {
      asked.set(null);
      resolve(yes);
    };
    asked.set({ ...question, answer });
  });
}

/** Asks before a dialog closes on what was typed in it, since Escape is soon pressed. */
export function confirmDiscard(): Promise<boolean> {
  return confirm({ title: t.askDiscard, action: t.discard });
}

export function Confirmations() {
  const question = useStore(asked);
  return question && <Confirmation key={question.title} {...question} />;
}

function Confirmation({
  title,
  message,
  action,
  danger = true,
  sql,
  typed,
  answer,
}: Question & { answer: (yes: boolean) => void }) {
  const [text, setText] = useState("");
  return (
    <FormDialog
      size={sql ? "medium" : "small"}
      title={title}
      description={message}
      submitLabel={action}
      danger={danger}
      disabled={typed !== undefined && text !== typed}
      onSubmit={() => answer(true)}
      onClose={() => answer(false)}
    >
      {(sql ?? typed) !== undefined && (
        <>
          {sql && <SqlBlock sql={sql} editable={false} />}
          {typed !== undefined && (
            <Field label={t.typeToConfirm(typed)}>
              <Input autoFocus mono value={text} onValue={setText} />
            </Field>
          )}
        </>
      )}
    </FormDialog>
  );
}
