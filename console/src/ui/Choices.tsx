import type { ReactNode } from "react";
import css from "./Choices.module.css";
import { Checkbox } from "./Field";

export interface ChoicesProps {
  label: string;
  options: readonly string[];
  /** In the order in which they were ticked. */
  value: readonly string[];
  onValue: (value: string[]) => void;
  hint?: ReactNode;
}

/** Any number of a list of names, such as columns or privileges. */
export function Choices({ label, options, value, onValue, hint }: ChoicesProps) {
  return (
    <fieldset className={css.choices}>
      <legend>{label}</legend>
      {options.length > 0 && (
        <div className={css.options}>
          {options.map((option) => (
            <Checkbox
              key={option}
              label={option}
              checked={value.includes(option)}
              onValue={(on) => onValue(on ? [...value, option] : value.filter((other) => other !== option))}
            />
          ))}
        </div>
      )}
      {hint && <p>{hint}</p>}
    </fieldset>
  );
}
