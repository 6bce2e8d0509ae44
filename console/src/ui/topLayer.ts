/** A ref for a `popover="manual"` element, which lifts it over dialogs and out of anything that clips. */
export function lift(element: HTMLElement | null): void {
  if (!element?.isConnected) return;
  if (element.matches(":popover-open")) element.hidePopover();
  element.showPopover();
}
