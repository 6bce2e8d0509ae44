import { Inline, Meter, Muted } from "../../ui";

/** How full something is: a bar, and the figures beside it. */
export function Usage({
  label,
  used,
  limit,
  text,
}: {
  label: string;
  used: number | null;
  limit: number | null;
  text: string;
}) {
  if (used === null || !limit) return <Muted>{text}</Muted>;
  return (
    <Inline>
      <span style={{ display: "grid", flex: "none", width: 56 }}>
        <Meter label={label} value={used / limit} />
      </span>
      {text}
    </Inline>
  );
}
