import { quoteName } from "../../../api/names";
import { type Column, MASKS, type Settings } from "../model/canvas";
import { Problem, say } from "./problem";
import { isNumeric, isTemporal, isText } from "./values";

type Rule = Settings<"mask">["rules"][number];

export function masksFor(type: string): Rule["mask"][] {
  if (isText(type)) return MASKS.filter((mask) => mask !== "month" && mask !== "year");
  if (isTemporal(type)) return ["null", "month", "year"];
  return isNumeric(type) ? ["null", "hash"] : ["null"];
}

/** The masked value of a column. NULL stays NULL, and a value too short to hide a part of is hidden whole. */
export function masked(column: Column, { mask, ...kept }: Rule): string {
  if (!masksFor(column.type).includes(mask)) throw new Problem(say.maskType(column.name, column.type));
  const own = quoteName(column.name);
  const partial = (first: number, last: number) =>
    `CASE WHEN length(${own}) > ${first + last} THEN concat(left(${own}, ${first}), ` +
    `repeat('*', length(${own}) - ${first + last}), right(${own}, ${last})) ELSE repeat('*', length(${own})) END`;
  const count = (value: number) => Math.min(1000, Math.max(0, Math.trunc(value)));
  switch (mask) {
    case "null":
      return `CAST(NULL AS ${column.type})`;
    case "hash":
      return `sha2(CAST(${own} AS STRING), 256)`;
    case "partial":
      return partial(count(kept.first), count(kept.last));
    case "phone":
      return `CASE WHEN length(${own}) >= 11 THEN ${partial(3, 4)} ELSE ${partial(0, 2)} END`;
    case "email":
      return (
        `CASE WHEN ${own} RLIKE '^[^@]+@[A-Za-z0-9.-]+$' THEN concat(if(instr(${own}, '@') > 3, left(${own}, 1), ''), ` +
        `'***@', substring_index(${own}, '@', -1)) WHEN ${own} IS NOT NULL THEN '***' END`
      );
    default:
      return `CAST(date_trunc('${mask}', ${own}) AS ${column.type})`;
  }
}
