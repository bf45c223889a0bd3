import type { CommandRegistry } from "@lumino/commands";

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function button(label: string, onClick: () => unknown): HTMLButtonElement {
  const node = element("button", "jp-mod-styled tdtutor-button", label);
  node.addEventListener("click", onClick);
  return node;
}

/** The server's HTML names a command on each control: see `tdtutor/server/controls.py`. */
export function runCommandsOf(node: HTMLElement, commands: CommandRegistry): void {
  node.addEventListener("click", ({ target }) => {
    const { command, path } = (target as Element).closest("button")?.dataset ?? {};
    if (command) void commands.execute(command, { path });
  });
  node.addEventListener("change", ({ target }) => {
    const { dataset, value } = target as HTMLSelectElement;
    if (dataset.command) void commands.execute(dataset.command, { value });
  });
}
