import { ChevronDown, Search } from "lucide-react";
import { type ComponentProps, createContext, type ReactNode, use, useId, useState } from "react";
import { cx } from "./classes";
import css from "./Field.module.css";

const Control = createContext<{ id?: string; "aria-describedby"?: string; "aria-invalid"?: true }>({});

export interface FieldProps {
  label: string;
  hint?: ReactNode;
  error?: ReactNode;
  className?: string;
  children: ReactNode;
}

/** Labels the `Input`, `Select` or `Textarea` inside it. One that stands alone needs an `aria-label`. */
export function Field({ label, hint, error, className, children }: FieldProps) {
  const id = useId();
  const note = error || hint;
  return (
    <div className={cx(css.field, className)}>
      <label htmlFor={id}>{label}</label>
      <Control
        value={{
          id,
          "aria-describedby": note ? `${id}-note` : undefined,
          "aria-invalid": error ? true : undefined,
        }}
      >
        {children}
      </Control>
      {note && (
        <div id={`${id}-note`} className={cx(css.note, Boolean(error) && css.error)}>
          {note}
        </div>
      )}
    </div>
  );
}

interface TextProps {
  onValue?: (value: string) => void;
  /** For names, paths and code. */
  mono?: boolean;
}

export interface InputProps extends TextProps, ComponentProps<"input"> {
  /** Offered as the user types. Any other text is allowed too. */
  suggestions?: readonly string[];
}

export function Input({ onValue, mono, suggestions, className, autoFocus, ...rest }: InputProps) {
  const list = useId();
  return (
    <>
      <input
        autoComplete="off"
        spellCheck={false}
        autoFocus={autoFocus}
        data-autofocus={autoFocus || undefined}
        list={suggestions && list}
        className={cx(css.control, mono && css.mono, className)}
        onChange={(event) => onValue?.(event.target.value)}
        {...use(Control)}
        {...rest}
      />
      {suggestions && (
        <datalist id={list}>
          {suggestions.map((value, place) => (
            <option key={place} value={value} />
          ))}
        </datalist>
      )}
    </>
  );
}

export function Textarea({
  onValue,
  mono,
  className,
  autoFocus,
  ...rest
}: TextProps & ComponentProps<"textarea">) {
  return (
    <textarea
      rows={3}
      spellCheck={!mono}
      autoFocus={autoFocus}
      data-autofocus={autoFocus || undefined}
      className={cx(css.control, mono && css.mono, className)}
      onChange={(event) => onValue?.(event.target.value)}
      {...use(Control)}
      {...rest}
    />
  );
}

export interface SelectProps<Value extends string> extends Omit<ComponentProps<"select">, "value"> {
  value: Value;
  onValue: (value: Value) => void;
  options: readonly (Value | { value: Value; label: string; disabled?: boolean })[];
  /** The label of the empty value, which is then the first option. */
  placeholder?: string;
}

export function Select<Value extends string>({
  onValue,
  options,
  placeholder,
  className,
  style,
  ...rest
}: SelectProps<Value>) {
  return (
    <span className={cx(css.select, className)} style={style}>
      <select
        className={css.control}
        onChange={(event) => onValue(event.target.value as Value)}
        {...use(Control)}
        {...rest}
      >
        {placeholder !== undefined && <option value="">{placeholder}</option>}
        {options.map((option) => {
          const { label, ...attributes } =
            typeof option === "string" ? { value: option, label: option } : option;
          return (
            <option key={attributes.value} {...attributes}>
              {label}
            </option>
          );
        })}
      </select>
      <ChevronDown size={14} />
    </span>
  );
}

export interface CheckboxProps extends ComponentProps<"input"> {
  label: ReactNode;
  hint?: ReactNode;
  onValue: (checked: boolean) => void;
}

export function Checkbox({ label, hint, onValue, className, ...rest }: CheckboxProps) {
  return (
    <label className={cx(css.checkbox, className)}>
      <input type="checkbox" onChange={(event) => onValue(event.target.checked)} {...rest} />
      <span>
        {label}
        {hint && <span className={css.note}>{hint}</span>}
      </span>
    </label>
  );
}

/** A search box, whose label is also its placeholder. Its value may live in the address, which answers late. */
export function SearchInput({
  label,
  value,
  onValue,
  className,
  style,
  ...rest
}: InputProps & { label: string; value: string }) {
  const [typed, setTyped] = useState<string | null>(null);
  if (typed === value) setTyped(null);
  return (
    <span className={cx(css.search, className)} style={style}>
      <Search size={14} />
      <Input
        type="search"
        aria-label={label}
        placeholder={label}
        value={typed ?? value}
        onValue={(text) => {
          setTyped(text);
          onValue?.(text);
        }}
        onBlur={() => setTyped(null)}
        {...rest}
      />
    </span>
  );
}
