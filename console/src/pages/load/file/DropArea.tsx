import { type DragEvent, type ReactNode, useRef, useState } from "react";
import { Button, type ButtonProps, cx } from "../../../ui";
import css from "./file.module.css";

type OnFiles = (files: File[]) => void;

/** A button that opens the browser's choice of files. */
export function ChooseFiles({ onFiles, ...button }: ButtonProps & { onFiles: OnFiles }) {
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      <Button {...button} onClick={() => input.current?.click()} />
      <input
        ref={input}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          const files = [...(target.files ?? [])];
          // Or choosing the same file again would be no change.
          target.value = "";
          if (files.length) onFiles(files);
        }}
      />
    </>
  );
}

export interface DropAreaProps {
  onFiles: OnFiles;
  disabled?: boolean;
  className?: string;
  children: ReactNode;
}

/** Takes the files that are dropped on it. Folders are passed over. */
export function DropArea({ onFiles, disabled, className, children }: DropAreaProps) {
  const [isOver, setOver] = useState(false);
  const over = (event: DragEvent) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    // Also while it is disabled, or the browser would leave the page for the file.
    event.preventDefault();
    event.dataTransfer.dropEffect = disabled ? "none" : "copy";
    setOver(!disabled);
  };
  const drop = (event: DragEvent) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setOver(false);
    const files = [...event.dataTransfer.items]
      .filter((item) => !item.webkitGetAsEntry()?.isDirectory)
      .flatMap((item) => item.getAsFile() ?? []);
    if (!disabled && files.length) onFiles(files);
  };
  return (
    <div
      className={cx(css.target, className)}
      data-over={isOver || undefined}
      onDragOver={over}
      onDragLeave={() => setOver(false)}
      onDrop={drop}
    >
      {children}
    </div>
  );
}
