// Builds nodes. Strings always become text, so that no name or tag is ever read as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function el(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  return fill(node, children);
}

/** @param {string} className @param {Child[]} children */
export const div = (className, ...children) => el("div", { className }, children);

/** @param {string} className @param {Child[]} children */
export const span = (className, ...children) => el("span", { className }, children);

/** @param {string} tag @param {Record<string, string>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children);
}

/** @template {Element} Parent @param {Parent} parent @param {Child} children */
export function fill(parent, children) {
  /** @type {(child: Child) => (Node | string)[]} */
  const flat = (child) => (Array.isArray(child) ? child.flatMap(flat) : child ? [child] : []);
  parent.replaceChildren(...flat(children));
  return parent;
}

/** @template {Element} Type @param {string} id @param {new () => Type} type */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no #${id}`);
}

/**
 * Refills a parent, and gives the focus back to the control that stands for the one that had it.
 * @param {HTMLElement} parent @param {Child} children
 */
export function refill(parent, children) {
  const identity = (/** @type {Element} */ node) => node.tagName + (node.ariaLabel ?? node.textContent);
  const focused = document.activeElement;
  const hadFocus = focused && focused !== parent && parent.contains(focused);
  fill(parent, children);
  if (!hadFocus) return;
  const controls = /** @type {NodeListOf<HTMLElement>} */ (
    parent.querySelectorAll("a, button, input, select, [tabindex]")
  );
  ([...controls].find((control) => identity(control) === identity(focused)) ?? parent).focus({ preventScroll: true });
}
