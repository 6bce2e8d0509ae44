import { Lock, Users } from "lucide-react";
import { Badge } from "../../ui";
import { t } from "../sql/messages";

export function Visibility({ shared }: { shared: boolean }) {
  return (
    <Badge tone={shared ? "accent" : "neutral"} icon={shared ? Users : Lock}>
      {shared ? t.shared : t.private}
    </Badge>
  );
}
