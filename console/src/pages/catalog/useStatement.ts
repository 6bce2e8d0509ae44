import { type Result, runSql, useAction } from "../../api";
import { confirm, type Question, toast } from "../../ui";

export interface Statement {
  sql: string;
  /** Asked first, with the SQL. */
  ask?: Omit<Question, "sql">;
  /** The toast, in place of the server's message. Throwing makes it a failure. */
  done?: string | ((result: Result) => string);
  after?: () => void;
}

/** Runs the statement behind a button, and shows how it ended, warnings too. */
export function useStatement() {
  const action = useAction(async ({ sql, done, after }: Statement) => {
    const result = await runSql(sql);
    const { message = "", warnings } = result.summary;
    const said = typeof done === "function" ? done(result) : (done ?? message);
    if (warnings.length) toast.warning(said, warnings.join("; "));
    else toast.success(said);
    after?.();
  });
  return {
    isRunning: (sql?: string) => action.isPending && (!sql || action.variables.sql === sql),
    run(statement: Statement): void {
      const asked = statement.ask ? confirm({ ...statement.ask, sql: statement.sql }) : Promise.resolve(true);
      void asked.then((yes) => yes && action.mutate(statement));
    },
  };
}
