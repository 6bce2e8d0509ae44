import { Link } from "@tanstack/react-router";
import { Pause, Play, Plus, Waves } from "lucide-react";
import { useRows } from "../../../api";
import { formatNumber, words } from "../../../i18n";
import { DataTable, Empty, IconButton, LinkButton, Page, QueryState, Time, useStatement } from "../../../ui";
import { t } from "./messages";
import {
  alter,
  lagOf,
  type Pipe,
  PipeDestination,
  PipeSource,
  PipeState,
  pipeTarget,
  REFRESH_MS,
} from "./pipe";

export function PipesPage() {
  const pipes = useRows<Pipe>("SELECT * FROM system.pipes", [], { refetchInterval: REFRESH_MS });
  const statement = useStatement();
  const empty = (
    <Empty icon={Waves} title={t.none}>
      {t.noneWhy}
    </Empty>
  );
  const toggle = (pipe: Pipe) => {
    const isPaused = pipe.state === "paused";
    const sql = alter(pipe, isPaused ? "RESUME" : "PAUSE");
    return (
      <IconButton
        small
        icon={isPaused ? Play : Pause}
        label={`${isPaused ? t.resume : t.pause} ${pipe.name}`}
        busy={statement.running === sql}
        onClick={() => statement.run({ sql, done: (isPaused ? t.resumed : t.paused)(pipe.name) })}
      />
    );
  };
  return (
    <Page
      title={t.pipes}
      actions={
        <LinkButton to="/load/pipe" variant="primary" icon={Plus}>
          {t.newPipe}
        </LinkButton>
      }
    >
      <QueryState query={pipes} empty={empty}>
        {(pipes) => (
          <DataTable
            label={t.pipes}
            rows={pipes}
            rowKey={({ name }) => name}
            rowLink={({ name }) => pipeTarget(name)}
            filter
            columns={[
              {
                header: words.name,
                value: ({ name }) => name,
                cell: ({ name }) => <Link {...pipeTarget(name)}>{name}</Link>,
              },
              {
                header: words.state,
                value: ({ state }) => t.states[state],
                cell: (pipe) => <PipeState pipe={pipe} />,
              },
              {
                header: t.from,
                grow: true,
                value: ({ source }) => source,
                cell: (pipe) => <PipeSource pipe={pipe} />,
              },
              {
                header: t.into,
                value: ({ target }) => target,
                cell: (pipe) => <PipeDestination pipe={pipe} />,
              },
              { header: t.lag, align: "right", value: ({ lag }) => lag, cell: lagOf },
              {
                header: t.rows,
                align: "right",
                value: ({ rows }) => rows,
                cell: ({ rows }) => formatNumber(rows),
              },
              {
                header: t.rejects,
                align: "right",
                value: ({ rejects }) => rejects,
                cell: ({ name, rejects }) =>
                  rejects ? <Link {...pipeTarget(name, "rejects")}>{formatNumber(rejects)}</Link> : "0",
              },
              {
                header: t.lastCommit,
                align: "right",
                value: (pipe) => pipe.last_commit,
                cell: (pipe) => <Time at={pipe.last_commit} />,
              },
              { header: words.actions, hideHeader: true, cell: toggle },
            ]}
          />
        )}
      </QueryState>
    </Page>
  );
}
