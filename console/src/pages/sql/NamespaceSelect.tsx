import { useMemo } from "react";
import { joinName } from "../../api";
import { useNames } from "../../editor/vocabulary";
import { Select } from "../../ui";
import { t } from "./messages";
import css from "./Sql.module.css";

export function NamespaceSelect({ value, onValue }: { value: string; onValue: (namespace: string) => void }) {
  const { data } = useNames();
  const listed = useMemo(
    () => data?.filter((name) => name.isNamespace).map(({ path }) => joinName(path)) ?? [],
    [data],
  );
  const options = listed.includes(value) ? listed : [value, ...listed];
  return (
    <Select
      aria-label={t.namespace}
      data-tip={t.namespaceTip}
      className={css.namespace}
      value={value}
      options={options}
      onValue={onValue}
    />
  );
}
