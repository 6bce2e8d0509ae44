import { messages } from "../../i18n";

export const t = messages(
  {
    load: "Load",
    file: "Upload a file",
    pipe: "Create a pipe",
    catalog: "Attach a catalog",
    badRows: "Bad rows",
    place: "Place",
    column: "Column",
    reason: "What is wrong",
    raw: "The row",
    line: (line: number) => `line ${line}`,
  },
  {
    load: "导入",
    file: "上传文件",
    pipe: "创建管道",
    catalog: "连接外部目录",
    badRows: "错误行",
    place: "位置",
    column: "列",
    reason: "问题",
    raw: "原始内容",
    line: (line) => `第 ${line} 行`,
  },
);
