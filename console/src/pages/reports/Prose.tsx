import css from "./Reports.module.css";

const MARKS = /(\*\*[^*]+\*\*|`[^`]+`|\[[^\][]+\]\(https?:\/\/[^\s)]+\))/;

function inline(text: string) {
  return text.split(MARKS).map((piece, place) => {
    if (place % 2 === 0) return piece;
    if (piece.startsWith("**")) return <strong key={place}>{piece.slice(2, -2)}</strong>;
    if (piece.startsWith("`")) return <code key={place}>{piece.slice(1, -1)}</code>;
    const middle = piece.indexOf("](");
    return (
      <a key={place} href={piece.slice(middle + 2, -1)} target="_blank" rel="noopener noreferrer">
        {piece.slice(1, middle)}
      </a>
    );
  });
}

/** A little of Markdown: headings, lists, bold, code and links to the web. All else, HTML too, is shown as it is. */
export function Prose({ text }: { text: string }) {
  const blocks = text.match(/^#{1,6} .*|(?:^[-*] .*\n?)+|(?:^(?!#{1,6} |[-*] ).+\n?)+/gm) ?? [];
  return (
    <div className={css.prose}>
      {blocks.map((block, place) => {
        if (/^#{1,6} /.test(block)) return <h2 key={place}>{inline(block.replace(/^#+ /, ""))}</h2>;
        if (!/^[-*] /.test(block)) return <p key={place}>{inline(block.trimEnd())}</p>;
        const items = block.trimEnd().split("\n");
        return (
          <ul key={place}>
            {items.map((item, at) => (
              <li key={at}>{inline(item.slice(2))}</li>
            ))}
          </ul>
        );
      })}
    </div>
  );
}
