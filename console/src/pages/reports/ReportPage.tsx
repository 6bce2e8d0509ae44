import { useIsFetching } from "@tanstack/react-query";
import { useNavigate, useSearch } from "@tanstack/react-router";
import { Copy, LayoutDashboard, Link2, Pencil, RefreshCw, SearchX, Trash2 } from "lucide-react";
import { useMemo, useState } from "react";
import { type LakeDocument, readDraft, refresh, saveDocument, useDocument, useLogin } from "../../api";
import { words } from "../../i18n";
import {
  Button,
  Callout,
  copyText,
  Empty,
  LinkButton,
  Menu,
  Page,
  QueryState,
  toast,
  useDebounced,
  useParam,
} from "../../ui";
import { t as sqlTexts } from "../sql/messages";
import { ParameterBar } from "../sql/ParameterBar";
import type { Parameter } from "../sql/parameters";
import { askAndDelete, NameDialog, type Naming } from "../sql/saving";
import { t } from "./messages";
import { readReport, REPORT_KIND, reportTarget, usedParameters } from "./report";
import { CRUMBS, draftKey, ReportEditor, TYPING_MS } from "./ReportEditor";
import { TileGrid } from "./TileGrid";
import { TILES } from "./tileQuery";
import { Visibility } from "./Visibility";

/** The report's parameters with the values that the address gives, and a way to change the address. */
function useParametersInAddress(defined: Parameter[]) {
  const search = useSearch({ strict: false }) as Record<string, string | undefined>;
  const navigate = useNavigate();
  const parameters = useMemo(
    () =>
      defined.map((one) => ({
        ...one,
        value: (Object.hasOwn(search, one.name) ? search[one.name] : undefined) ?? one.value,
      })),
    [defined, search],
  );
  const set = ({ name, value }: Parameter) => {
    const isDefault = defined.some((one) => one.name === name && one.value === value);
    void navigate({
      to: ".",
      search: (last: object) => ({ ...last, [name]: isDefault ? undefined : value }),
      replace: true,
      resetScroll: false,
    });
  };
  return [parameters, set] as const;
}

function ReportView({ document }: { document: LakeDocument }) {
  const { name, owner, is_own, shared, body } = document;
  const report = useMemo(() => readReport(body), [body]);
  const [parameters, setParameter] = useParametersInAddress(useMemo(() => usedParameters(report), [report]));
  const settled = useDebounced(parameters, TYPING_MS);
  const { user, admin } = useLogin();
  const navigate = useNavigate();
  const isFetching = useIsFetching({ queryKey: [TILES] }) > 0;
  const [isCopying, setCopying] = useState(false);
  const editing = reportTarget(document, "edit");

  async function copy(naming: Naming) {
    await saveDocument({ kind: REPORT_KIND, body, version: 0, ...naming });
    await navigate(reportTarget({ owner: user, name: naming.name }));
    return true;
  }
  const remove = async () => (await askAndDelete(document)) && navigate({ to: "/reports" });

  const actions = (
    <>
      <Button icon={RefreshCw} busy={isFetching} onClick={() => void refresh([TILES])}>
        {words.refresh}
      </Button>
      {is_own && (
        <LinkButton icon={Pencil} {...editing}>
          {words.edit}
        </LinkButton>
      )}
      <Menu
        label={words.more}
        items={[
          {
            label: sqlTexts.copyLink,
            icon: Link2,
            onSelect: () => void copyText(location.href).then((ok) => ok && toast.info(words.copied)),
          },
          { label: t.makeCopy, icon: Copy, onSelect: () => setCopying(true) },
          (is_own || admin) && {
            label: words.delete,
            icon: Trash2,
            danger: true,
            divided: true,
            onSelect: () => void remove(),
          },
        ]}
      />
    </>
  );
  const description = [report.description, !is_own && sqlTexts.by(owner)].filter(Boolean).join(" · ");
  return (
    <Page
      title={name}
      crumbs={CRUMBS}
      badges={<Visibility shared={shared} />}
      description={description}
      actions={actions}
    >
      {is_own && readDraft(draftKey(name)) !== undefined && (
        <Callout
          action={
            <LinkButton small {...editing}>
              {t.resume}
            </LinkButton>
          }
        >
          {t.hasDraft}
        </Callout>
      )}
      {parameters.length > 0 && <ParameterBar parameters={parameters} onChange={setParameter} />}
      {report.tiles.length > 0 ? (
        <TileGrid report={report} parameters={settled} />
      ) : (
        <Empty icon={LayoutDashboard} title={t.empty} />
      )}
      {isCopying && (
        <NameDialog
          title={sqlTexts.saveCopy}
          initial={{ name: t.copyOf(name), shared: false }}
          onSubmit={copy}
          onClose={() => setCopying(false)}
        />
      )}
    </Page>
  );
}

export function ReportPage() {
  const [owner, name, mode] = [useParam("owner"), useParam("name"), useParam("mode")];
  const query = useDocument(REPORT_KIND, name, owner);
  const key = JSON.stringify([owner, name]);
  if (query.data) {
    return mode === "edit" && query.data.is_own ? (
      <ReportEditor key={key} document={query.data} />
    ) : (
      <ReportView key={key} document={query.data} />
    );
  }
  return (
    <Page title={name} crumbs={CRUMBS}>
      <QueryState
        query={query}
        empty={
          <Empty icon={SearchX} title={t.missing}>
            {sqlTexts.noSuchDocument}
          </Empty>
        }
      >
        {() => null}
      </QueryState>
    </Page>
  );
}
