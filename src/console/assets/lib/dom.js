// Builds and updates elements. A string only ever becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function is a handler, such as `onclick`.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.flat().flatMap((child) => child || []);
  return present.map((child) => (typeof child === "string" ? new Text(child) : child));
}

/**
 * Makes `parent` look as if it held `children`, but keeps the nodes that it has where it can, so that
 * a refresh takes no focus, selection or scroll position away. Of handlers it copies `onclick`.
 * @param {Element} parent
 * @param {Child[]} children Made for this call.
 */
export function update(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, index) => {
    const held = parent.childNodes[index];
    if (!held) parent.append(node);
    else if (held.nodeName !== node.nodeName) held.replaceWith(node);
    else if (held instanceof Element && node instanceof Element) copy(node, held);
    else if (held.nodeValue !== node.nodeValue) held.nodeValue = node.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Element} from
 * @param {Element} to
 */
function copy(from, to) {
  for (const name of to.getAttributeNames()) {
    // A button stays busy for as long as its work lasts.
    if (!from.hasAttribute(name) && name !== "aria-busy") to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
  if (from instanceof HTMLElement && to instanceof HTMLElement) to.onclick = from.onclick;
  update(to, [...from.childNodes]);
}
