import { useMutation } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { shareLogin, signIn, useLogin } from "../api";
import { Button, Dialog, ErrorNote, Field, Input, Segmented } from "../ui";
import { OTHER_LANGUAGE } from "./commands";
import { Logo } from "./Logo";
import { t } from "./messages";
import css from "./SignIn.module.css";

type Method = "password" | "token";

const METHOD_KEY = "vatn.sign-in";

function SignInForm({ knownUser = "", failure }: { knownUser?: string; failure?: unknown }) {
  const [method, setMethod] = useState<Method>(
    localStorage.getItem(METHOD_KEY) === "token" ? "token" : "password",
  );
  const [user, setUser] = useState(knownUser);
  const [secret, setSecret] = useState("");
  const attempt = useMutation({
    mutationFn: () =>
      signIn(method === "token" ? { token: secret.trim() } : { user: user.trim(), password: secret }),
    onSuccess: () => localStorage.setItem(METHOD_KEY, method),
    meta: { inlineError: true },
    gcTime: 0,
  });
  return (
    <form
      className={css.form}
      onSubmit={(event) => {
        event.preventDefault();
        attempt.mutate();
      }}
    >
      <Segmented
        label={t.signIn.method}
        value={method}
        options={[
          { value: "password", label: t.signIn.withPassword },
          { value: "token", label: t.signIn.withToken },
        ]}
        onValue={(next) => {
          setMethod(next);
          setSecret("");
          attempt.reset();
        }}
      />
      {method === "password" ? (
        <>
          <Field label={t.signIn.user}>
            <Input
              required
              autoFocus={!knownUser}
              autoComplete="username"
              autoCapitalize="none"
              value={user}
              onValue={setUser}
            />
          </Field>
          <Field label={t.signIn.password}>
            <Input
              required
              autoFocus={Boolean(knownUser)}
              type="password"
              autoComplete="current-password"
              value={secret}
              onValue={setSecret}
            />
          </Field>
        </>
      ) : (
        <Field
          label={t.signIn.token}
          hint={
            <>
              {t.signIn.tokenHint} <code>vatn token create admin</code>
            </>
          }
        >
          <Input
            required
            autoFocus
            mono
            type="password"
            placeholder="vatn_…"
            value={secret}
            onValue={setSecret}
          />
        </Field>
      )}
      <ErrorNote error={attempt.isIdle ? failure : attempt.error} />
      <Button type="submit" variant="primary" busy={attempt.isPending}>
        {t.signIn.submit}
      </Button>
    </form>
  );
}

/** `failure` is why the page could not sign in by itself. */
export function SignInPage({ failure }: { failure?: unknown }) {
  useEffect(() => {
    document.title = t.signIn.title;
  }, []);
  return (
    <main className={css.page}>
      <Logo size={44} />
      <h1>{t.signIn.title}</h1>
      <div className={css.card}>
        <SignInForm failure={failure} />
      </div>
      <Button variant="ghost" icon={OTHER_LANGUAGE.icon} onClick={OTHER_LANGUAGE.onSelect}>
        {OTHER_LANGUAGE.label}
      </Button>
    </main>
  );
}

/** Lies over the page, whose state and waiting requests are kept. */
export function ExpiredDialog() {
  useEffect(() => {
    const look = () => void shareLogin().catch(() => undefined);
    addEventListener("focus", look);
    return () => removeEventListener("focus", look);
  }, []);
  return (
    <Dialog size="small" title={t.signIn.expired} description={t.signIn.expiredHint}>
      <SignInForm knownUser={useLogin().user} />
    </Dialog>
  );
}
