import { Check, Copy } from "lucide-react";
import { useState } from "react";
import { words } from "../i18n";
import { IconButton } from "./Button";
import { t } from "./messages";
import { toast } from "./Toast";

/** Whether the text reached the clipboard. If not, the user is told. */
export async function copyText(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP beyond loopback has only the old way.
    const fill = (event: ClipboardEvent) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
      event.stopPropagation();
    };
    document.addEventListener("copy", fill, true);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill, true);
    if (!copied) toast.warning(t.copyFailed);
    return copied;
  }
}

export function CopyButton({ text, label = words.copy }: { text: string; label?: string }) {
  const [copied, setCopied] = useState(false);
  const copy = async () => {
    setCopied(await copyText(text));
    setTimeout(() => setCopied(false), 1500);
  };
  return (
    <IconButton
      small
      icon={copied ? Check : Copy}
      label={copied ? words.copied : label}
      onClick={() => void copy()}
    />
  );
}
