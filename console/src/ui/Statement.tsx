/** Changes that are made by one piece of SQL, which the user sees first. */
import type { ReactNode } from "react";
import { type Result, runSql, useAction, useDraft } from "../api";
import { confirm, type Question } from "./Confirm";
import { FormDialog, type FormDialogProps } from "./Dialog";
import { SqlBlock } from "./SqlBlock";
import { errorMessage } from "./States";
import { toast } from "./Toast";

async function runAndWarn(sql: string): Promise<Result> {
  const result = await runSql(sql);
  for (const warning of new Set(result.summary.warnings)) toast.warning(errorMessage(warning));
  return result;
}

/** As `done`: what the server says of the statement. */
export const serversWord = ({ summary }: Result): string => summary.message ?? "";

export interface Statement {
  sql: string;
  /** The toast for when it has worked. */
  done: string | ((result: Result) => string);
  /** Asked first. */
  ask?: Omit<Question, "sql">;
  onDone?: (result: Result) => void;
}

function useStatementAction(inlineError: boolean) {
  return useAction(({ sql }: Statement) => runAndWarn(sql), {
    inlineError,
    success: (result, { done }) => (typeof done === "string" ? done : done(result)),
    onSuccess: (result, { onDone }) => onDone?.(result),
  });
}

/** Runs the statements of buttons and menus. `running` is the SQL of the one that is under way. */
export function useStatement(): { run: (statement: Statement) => void; running?: string } {
  const action = useStatementAction(false);
  const run = async (statement: Statement) => {
    if (!statement.ask || (await confirm({ ...statement.ask, sql: statement.sql }))) action.mutate(statement);
  };
  return {
    run: (statement) => void run(statement),
    running: action.isPending ? action.variables.sql : undefined,
  };
}

export interface StatementDialogProps
  extends Omit<FormDialogProps, "onSubmit" | "action" | "onClose">, Pick<Statement, "done" | "onDone"> {
  /** Null while the form is not complete. */
  sql: string | null;
  /** Shown in its place, if it holds a secret. */
  shown?: string | null;
  /** The form's draft, which ends with the dialog. */
  form?: { discard: () => void };
  onClose: () => void;
  children?: ReactNode;
}

/** A form that shows the SQL which it will run, and closes once that has worked. */
export function StatementDialog({
  sql,
  shown,
  form,
  done,
  onDone,
  onClose,
  disabled,
  children,
  ...dialog
}: StatementDialogProps) {
  const action = useStatementAction(true);
  const close = () => {
    form?.discard();
    onClose();
  };
  const finish = (result: Result) => {
    close();
    onDone?.(result);
  };
  return (
    <FormDialog
      {...dialog}
      action={action}
      disabled={disabled || sql === null}
      onSubmit={() => sql !== null && !action.isPending && action.mutate({ sql, done, onDone: finish })}
      onClose={close}
    >
      {children}
      {sql !== null && <SqlBlock sql={shown ?? sql} editable={false} />}
    </FormDialog>
  );
}

/** A form's values, which outlive a reload. Keep no secret in one. */
export function useForm<Values extends object>(key: string, initial: Values) {
  const [draft, setDraft, discard] = useDraft<Partial<Values>>(`form.${key}`, {});
  const values: Values = { ...initial, ...draft };
  const set = (change: Partial<Values>) => setDraft((last) => ({ ...last, ...change }));
  const setter =
    <Name extends keyof Values>(name: Name) =>
    (value: Values[Name]) =>
      set({ [name]: value } as unknown as Partial<Values>);
  return {
    values,
    set,
    discard,
    /** The props of an `Input`, a `Select` or the like. */
    bind: <Name extends keyof Values>(name: Name) => ({ value: values[name], onValue: setter(name) }),
    /** The props of a `Checkbox`. */
    check: <Name extends keyof Values>(name: Name) => ({ checked: values[name], onValue: setter(name) }),
  };
}

export type Form<Values extends object> = ReturnType<typeof useForm<Values>>;
