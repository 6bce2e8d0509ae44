import { Link } from "@tanstack/react-router";
import { KeyRound, SquareTerminal, Upload, Users, Waves } from "lucide-react";
import { useLogin } from "../../api";
import { Logo } from "../../app/Logo";
import { editorTarget, Grid, Muted } from "../../ui";
import css from "./Home.module.css";
import { t } from "./messages";

const FIRST_TABLE = `CREATE TABLE cities (name STRING, people BIGINT);
INSERT INTO cities VALUES ('Oslo', 717710), ('Bergen', 291940), ('Trondheim', 214565);
SELECT * FROM cities ORDER BY people DESC;`;

/** Home, for a user who sees no table. */
export function FirstSteps() {
  const { admin } = useLogin();
  const steps = [
    { icon: Upload, texts: t.start.file, target: { to: "/load" } },
    { icon: Waves, texts: t.start.pipe, target: { to: "/pipes" } },
    { icon: SquareTerminal, texts: t.start.sql, target: admin ? editorTarget(FIRST_TABLE) : { to: "/sql" } },
    admin
      ? { icon: Users, texts: t.start.invite, target: { to: "/access/users" } }
      : { icon: KeyRound, texts: t.start.request, target: { to: "/access/requests" } },
  ];
  return (
    <div className={css.start}>
      <Logo size={44} />
      <h2>{t.start.title}</h2>
      <p>{admin ? t.start.lead : t.start.leadForUser}</p>
      <Grid columns={2} min={260} gap={3} className={css.steps}>
        {steps.map(({ icon: Icon, texts: [title, text], target }) => (
          <Link key={title} {...target}>
            <Icon size={18} />
            <span>
              <strong>{title}</strong>
              <Muted>{text}</Muted>
            </span>
          </Link>
        ))}
      </Grid>
      {admin && (
        <p>
          {t.start.demo} <code>vatn demo --serve</code>
        </p>
      )}
    </div>
  );
}
