import {
  CalendarClock,
  ChartColumn,
  Database,
  House,
  KeyRound,
  type LucideIcon,
  Network,
  Server,
  ShieldCheck,
  SquareTerminal,
  Upload,
  Waves,
  Workflow,
} from "lucide-react";
import { t } from "./messages";

export interface Area {
  label: string;
  icon: LucideIcon;
  to: string;
  /** Another path that belongs to it. */
  also?: string;
}

export const NAVIGATION: { label?: string; areas: Area[] }[] = [
  { areas: [{ label: t.areas.home, icon: House, to: "/" }] },
  {
    label: t.groups.explore,
    areas: [
      { label: t.areas.catalog, icon: Database, to: "/catalog", also: "/volumes" },
      { label: t.areas.sql, icon: SquareTerminal, to: "/sql" },
      { label: t.areas.reports, icon: ChartColumn, to: "/reports" },
      { label: t.areas.lineage, icon: Network, to: "/lineage" },
    ],
  },
  {
    label: t.groups.build,
    areas: [
      { label: t.areas.load, icon: Upload, to: "/load" },
      { label: t.areas.pipes, icon: Waves, to: "/pipes" },
      { label: t.areas.studio, icon: Workflow, to: "/studio" },
      { label: t.areas.jobs, icon: CalendarClock, to: "/jobs" },
    ],
  },
  {
    label: t.groups.govern,
    areas: [
      { label: t.areas.quality, icon: ShieldCheck, to: "/quality" },
      { label: t.areas.access, icon: KeyRound, to: "/access" },
      { label: t.areas.cluster, icon: Server, to: "/cluster" },
    ],
  },
];
