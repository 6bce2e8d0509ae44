import { Compass, TriangleAlert } from "lucide-react";
import { useEffect } from "react";
import { Button, Empty, errorMessage, LinkButton, Page, Skeleton } from "../ui";
import css from "./Frame.module.css";
import { t } from "./messages";

export function Loading() {
  return (
    <div className={css.loading}>
      <Skeleton lines={6} />
    </div>
  );
}

export function Reloading() {
  useEffect(() => location.reload(), []);
  return <Loading />;
}

export function NotFound() {
  return (
    <Page title={t.notFound}>
      <Empty icon={Compass} title={t.notFoundHint} action={<LinkButton to="/">{t.goHome}</LinkButton>} />
    </Page>
  );
}

export function Crashed({ error }: { error: unknown }) {
  return (
    <Page title={t.crashed}>
      <Empty
        icon={TriangleAlert}
        tone="danger"
        title={errorMessage(error)}
        action={<Button onClick={() => location.reload()}>{t.reload}</Button>}
      >
        {t.crashedHint}
      </Empty>
    </Page>
  );
}
