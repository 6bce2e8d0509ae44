import { useMemo } from "react";
import { joinName, splitName } from "../../api";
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
  // The server quotes fewer names than the console does.
  const current = joinName(splitName(value));
  const options = (listed.includes(current) ? listed : [current, ...listed]).map((name) => ({
    value: name,
    label: splitName(name).join("."),
  }));
  return (
    <Select
      aria-label={t.namespace}
      data-tip={t.namespaceTip}
      className={css.namespace}
      value={current}
      options={options}
      onValue={onValue}
    />
  );
}
