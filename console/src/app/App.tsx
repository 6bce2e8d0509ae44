import { QueryClientProvider } from "@tanstack/react-query";
import { RouterProvider } from "@tanstack/react-router";
import { type ActionMeta, login, queryClient, useStore } from "../api";
import { toast, Toasts, Tooltips } from "../ui";
import { router } from "./router";
import { SignInPage } from "./SignIn";

queryClient.getMutationCache().subscribe((event) => {
  if (event.type !== "updated") return;
  const { action, mutation } = event;
  const { success, inlineError } = (mutation.meta ?? {}) as ActionMeta;
  if (action.type === "error" && !inlineError) toast.error(action.error);
  if (action.type === "success" && success) {
    toast.success(typeof success === "string" ? success : success(action.data, mutation.state.variables));
  }
});

export function App({ failure }: { failure?: unknown }) {
  return (
    <QueryClientProvider client={queryClient}>
      {useStore(login) ? <RouterProvider router={router} /> : <SignInPage failure={failure} />}
      <Toasts />
      <Tooltips />
    </QueryClientProvider>
  );
}
