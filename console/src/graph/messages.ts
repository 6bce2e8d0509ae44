import { messages } from "../i18n";

export const t = messages(
  {
    view: "View",
    zoomIn: "Zoom in",
    zoomOut: "Zoom out",
    fit: "Show everything",
    node: "node",
    keys: "The arrow keys go to a neighbour. Enter selects, and again opens. Plus, minus and 0 zoom.",
    edgeKeys: "Enter selects the connection, and Delete removes it.",
    moved: (x: number, y: number) => `Moved to ${x}, ${y}`,
  },
  {
    view: "视图",
    zoomIn: "放大",
    zoomOut: "缩小",
    fit: "显示全部",
    node: "节点",
    keys: "用方向键移到相邻节点。按回车选中，再按一次打开。加号、减号和 0 用于缩放。",
    edgeKeys: "按回车选中连线，按 Delete 删除。",
    moved: (x, y) => `已移动到 ${x}, ${y}`,
  },
);
