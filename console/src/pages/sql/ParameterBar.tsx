import { Settings2 } from "lucide-react";
import { useId, useState } from "react";
import { words } from "../../i18n";
import { cx, Field, FormDialog, Input, Menu, Select, Textarea } from "../../ui";
import { t } from "./messages";
import { isValid, type Parameter, PARAMETER_TYPES } from "./parameters";
import css from "./Sql.module.css";

export interface ParameterBarProps {
  parameters: Parameter[];
  onChange: (changed: Parameter) => void;
  onEnter?: () => void;
  /** Their types can be changed too. */
  canDefine?: boolean;
  className?: string;
}

const INPUT_TYPES: Partial<Record<Parameter["type"], string>> = { date: "date", timestamp: "datetime-local" };

function ChoicesDialog({
  parameter,
  onChange,
  onClose,
}: {
  parameter: Parameter;
  onChange: (changed: Parameter) => void;
  onClose: () => void;
}) {
  const [text, setText] = useState(parameter.choices?.join("\n") ?? parameter.value);
  const save = () => {
    const choices = [...new Set(text.split("\n").map((line) => line.trim()))].filter(Boolean);
    onChange({
      ...parameter,
      type: "choice",
      choices,
      value: choices.includes(parameter.value) ? parameter.value : "",
    });
    onClose();
  };
  return (
    <FormDialog
      size="small"
      title={t.choicesOf(parameter.name)}
      submitLabel={words.save}
      onSubmit={save}
      onClose={onClose}
    >
      <Field label={t.choicesHint}>
        <Textarea autoFocus required rows={8} value={text} onValue={setText} />
      </Field>
    </FormDialog>
  );
}

function ParameterInput({
  parameter,
  onChange,
  onEnter,
  canDefine,
}: Omit<ParameterBarProps, "parameters"> & { parameter: Parameter }) {
  const { name, type, value, choices = [] } = parameter;
  const id = useId();
  const [isListing, setListing] = useState(false);
  // The value may live in the address, which answers late.
  const [typed, setTyped] = useState<string | null>(null);
  if (typed === value) setTyped(null);
  const common = { id, "aria-invalid": isValid(parameter) ? undefined : true };
  const set = (value: string) => onChange({ ...parameter, value });
  const retype = (type: Parameter["type"]) =>
    onChange({ name, type, value: isValid({ name, type, value }) ? value : "" });
  const options = type === "boolean" ? ["true", "false"] : choices;
  return (
    <div className={css.parameter}>
      <label htmlFor={id}>
        {canDefine ? name : name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase())}
      </label>
      {type === "choice" || type === "boolean" ? (
        <Select
          {...common}
          value={value}
          onValue={set}
          options={isValid(parameter) ? options : [value, ...options]}
          placeholder={t.noValue}
        />
      ) : (
        <Input
          {...common}
          type={INPUT_TYPES[type] ?? "text"}
          inputMode={type === "number" ? "decimal" : undefined}
          placeholder={t.noValue}
          value={typed ?? value}
          onValue={(text) => (setTyped(text), set(text))}
          onBlur={() => setTyped(null)}
          onKeyDown={(event) => event.key === "Enter" && onEnter?.()}
        />
      )}
      {canDefine && (
        <Menu
          small
          icon={Settings2}
          label={t.typeOf(name)}
          items={PARAMETER_TYPES.map((other) => ({
            label: t.types[other],
            checked: other === type,
            onSelect: () => (other === "choice" ? setListing(true) : retype(other)),
          }))}
        />
      )}
      {isListing && (
        <ChoicesDialog parameter={parameter} onChange={onChange} onClose={() => setListing(false)} />
      )}
    </div>
  );
}

export function ParameterBar({ parameters, className, ...rest }: ParameterBarProps) {
  return (
    <div role="group" aria-label={t.parameters} className={cx(css.parameterBar, className)}>
      {parameters.map((parameter) => (
        <ParameterInput key={parameter.name} parameter={parameter} {...rest} />
      ))}
    </div>
  );
}
