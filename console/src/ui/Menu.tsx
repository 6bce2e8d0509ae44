import {
  autoUpdate,
  flip,
  FloatingFocusManager,
  offset,
  type Placement,
  shift,
  useClick,
  useDismiss,
  useFloating,
  useInteractions,
  useListNavigation,
  useMergeRefs,
  useRole,
} from "@floating-ui/react";
import { Check, ChevronDown, Ellipsis, type LucideIcon } from "lucide-react";
import { type ReactNode, useRef, useState } from "react";
import { Button, type ButtonProps, IconButton } from "./Button";
import css from "./Floating.module.css";
import { lift } from "./topLayer";

export interface MenuItem {
  label: string;
  icon?: LucideIcon;
  onSelect: () => void;
  danger?: boolean;
  disabled?: boolean;
  /** Makes it one of several choices. */
  checked?: boolean;
  /** A line above it. */
  divided?: boolean;
}

export interface MenuProps extends Pick<
  ButtonProps,
  "variant" | "small" | "icon" | "disabled" | "busy" | "className"
> {
  /** The name of a button that is only an icon, by default three dots. */
  label: string;
  /** Those that are false are left out. */
  items: readonly (MenuItem | false)[];
  placement?: Placement;
  /** The button's text. */
  children?: ReactNode;
}

export function Menu({ label, items, placement = "bottom-end", children, icon, ...look }: MenuProps) {
  const [open, setOpen] = useState(false);
  const [active, setActive] = useState<number | null>(null);
  const listRef = useRef<(HTMLElement | null)[]>([]);
  const { refs, floatingStyles, context } = useFloating({
    open,
    onOpenChange: setOpen,
    placement,
    strategy: "fixed",
    middleware: [offset(4), flip(), shift({ padding: 8 })],
    whileElementsMounted: autoUpdate,
  });
  const { getReferenceProps, getFloatingProps, getItemProps } = useInteractions([
    useClick(context),
    useDismiss(context),
    useRole(context, { role: "menu" }),
    useListNavigation(context, { listRef, activeIndex: active, onNavigate: setActive, loop: true }),
  ]);
  const floating = useMergeRefs([lift, refs.setFloating]);
  const trigger = { ref: refs.setReference, ...look, ...getReferenceProps() };
  return (
    <>
      {children ? (
        <Button icon={icon} {...trigger}>
          {children}
          <ChevronDown size={14} />
        </Button>
      ) : (
        <IconButton icon={icon ?? Ellipsis} label={label} {...trigger} />
      )}
      {open && (
        <FloatingFocusManager context={context} modal={false}>
          <div
            ref={floating}
            popover="manual"
            className={css.menu}
            style={floatingStyles}
            // Escape closes the menu, and not a dialog around it.
            {...getFloatingProps({ onKeyDown: (event) => event.key === "Escape" && event.preventDefault() })}
          >
            {items
              .filter((item) => item !== false)
              .map(({ icon: Icon, ...item }, place) => (
                <button
                  key={place}
                  ref={(element) => void (listRef.current[place] = element)}
                  type="button"
                  role={item.checked === undefined ? "menuitem" : "menuitemradio"}
                  aria-checked={item.checked}
                  tabIndex={place === active ? 0 : -1}
                  disabled={item.disabled}
                  data-danger={item.danger || undefined}
                  data-divided={(item.divided && place > 0) || undefined}
                  {...getItemProps({
                    onClick() {
                      setOpen(false);
                      // A dialog that the item opens gives the focus back to here.
                      (refs.domReference.current as HTMLElement | null)?.focus();
                      item.onSelect();
                    },
                  })}
                >
                  {Icon && <Icon size={15} />}
                  <span>{item.label}</span>
                  {item.checked && <Check size={14} />}
                </button>
              ))}
          </div>
        </FloatingFocusManager>
      )}
    </>
  );
}
