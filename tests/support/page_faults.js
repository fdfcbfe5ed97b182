// What a reader would find cut off, broken or too faint on this page.
printing => {
  const faults = [], page = document.documentElement;
  const note = (what, element) => faults.push(`${what}: ${element.outerHTML.slice(0, 120)}`);
  const channels = colour => colour.match(/[\d.]+/g).map(Number);
  const luminance = colour => {
    const [red, green, blue] = channels(colour).map(value => value / 255)
      .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const background = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? background(element.parentElement) : colour;
  };

  if (page.scrollWidth > page.clientWidth) faults.push(`The page is ${page.scrollWidth} pixels wide`);
  for (const image of document.images) if (!image.naturalWidth) note("No picture", image);
  for (const link of document.querySelectorAll("a[href^='#']"))
    if (!document.getElementById(link.getAttribute("href").slice(1))) note("A link to nothing", link);
  for (const element of document.body.querySelectorAll(":not(svg, svg *)")) {
    const style = getComputedStyle(element);
    if (element.clientWidth && element.scrollWidth > element.clientWidth + 1) note("Cut off at the side", element);
    if (printing && style.overflowY !== "visible" && element.scrollHeight > element.clientHeight + 1) note("Cut off below", element);
    if (printing && element.matches("details li") && !element.checkVisibility()) note("Folded away", element);
    if ([...element.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim())) {
      const [dark, light] = [luminance(style.color), luminance(background(element))].sort((a, b) => a - b);
      if ((light + 0.05) / (dark + 0.05) < 4.5) note("Too faint", element);
    }
  }
  return faults.slice(0, 5);
}
