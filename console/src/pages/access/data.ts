import { useRows } from "../../api";
import type { PrincipalKind } from "./statements";

export interface Principal {
  name: string;
  /** All that it has, also through other roles, with commas between them. */
  roles: string | null;
  is_administrator: boolean;
  has_password?: boolean;
  created_at: number | null;
  clearance: string;
}

export function usePrincipals(kind: PrincipalKind) {
  return useRows<Principal>(`SELECT * FROM system.${kind}s`);
}

/** The roles and users that the user knows of. One who is no administrator knows only their own. */
export function useGrantees(): string[] {
  const [roles, users] = [usePrincipals("role"), usePrincipals("user")];
  return [...(roles.data ?? []), ...(users.data ?? [])].map(({ name }) => name);
}

export interface AccessRequest {
  id: number;
  requester: string;
  privileges: string;
  object_type: string;
  object_name: string;
  seconds: number;
  reason: string | null;
  state: string;
  requested_at: number;
  answered_by: string | null;
  answered_at: number | null;
  answer: string | null;
  expires_at: number | null;
}

export function useRequests() {
  return useRows<AccessRequest>("SELECT * FROM system.access_requests ORDER BY id DESC", [], {
    refetchInterval: 30_000,
  });
}
