// Building and updating the page. Strings only ever become text nodes and attribute values, so
// nothing that the service names can become markup.

/** An element. `spec` is a tag with any classes, as in "div.card". Absent children are left out. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) element[name] = value;
    else setAttribute(element, name, value);
  }
  for (const child of children.flat(Infinity).filter(isPresent)) element.append(child);
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, name, value) {
  // The content security policy refuses a style attribute, but not the same through the CSSOM.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Makes `shown` look like `wanted`, keeping the focus, selection, scroll and opened folds. */
export function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName || shown.dataset?.key !== wanted.dataset?.key) {
    return shown.replaceWith(wanted);
  }
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) setAttribute(shown, name, value);
  }
  shown.onclick = wanted.onclick;
  shown.oninput = wanted.oninput;
  const [have, want] = [[...shown.childNodes], [...wanted.childNodes]];
  want.forEach((child, index) => (have[index] ? patch(have[index], child) : shown.append(child)));
  have.slice(want.length).forEach((child) => child.remove());
}
