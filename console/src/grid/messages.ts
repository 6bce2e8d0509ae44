import { formatNumber, messages, plural } from "../i18n";

export const t = messages(
  {
    rowNumber: "Row",
    noRows: "No rows",
    emptyText: "empty",
    cellOf: (row: number, type: string) => [`Row ${formatNumber(row)}`, type].filter(Boolean).join(" · "),
    characters: (count: number) => plural(count, "character"),
    copied: (count: number) => `Copied ${plural(count, "cell")}`,
    tooManyToCopy: (most: number) =>
      `At most ${formatNumber(most)} cells can be copied. Export the result instead.`,
    firstRows: (count: number) => `These are the first ${plural(count, "row")}.`,
    export: "Export",
    exportAs: (format: string) => `Download as ${format}`,
    stopExport: (rows: number) => `Stop export (${plural(rows, "row")})`,
    keys: "Arrow keys move, and with Shift select. Enter opens a cell or sorts by a heading. On a heading, Alt with Left or Right changes its width.",
  },
  {
    rowNumber: "行号",
    noRows: "没有数据行",
    emptyText: "空文本",
    cellOf: (row, type) => [`第 ${formatNumber(row)} 行`, type].filter(Boolean).join(" · "),
    characters: (count) => `${formatNumber(count)} 个字符`,
    copied: (count) => `已复制 ${formatNumber(count)} 个单元格`,
    tooManyToCopy: (most) => `最多可复制 ${formatNumber(most)} 个单元格，请改用导出。`,
    firstRows: (count) => `仅显示前 ${formatNumber(count)} 行。`,
    export: "导出",
    exportAs: (format) => `下载为 ${format}`,
    stopExport: (rows) => `停止导出（${formatNumber(rows)} 行）`,
    keys: "方向键移动，按住 Shift 可选择。按 Enter 打开单元格或按表头排序。在表头上按 Alt 加左右方向键可调整列宽。",
  },
);
