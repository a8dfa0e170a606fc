// What is wrong with the document as the browser has laid it out, in words.
() => {
  const faults = [];
  const root = document.documentElement;
  const rgb = (css) => {
    const numbers = css.match(/[\d.]+/g).map(Number);
    return css.startsWith("color(") ? numbers.map((n, at) => (at < 3 ? n * 255 : n)) : numbers;
  };
  const over = (top, alpha, under) => under.slice(0, 3).map((part, at) => top[at] * alpha + part * (1 - alpha));
  const luminance = (colour) => {
    const [r, g, b] = colour.map((n) => (n <= 10.3 ? n / 3294.6 : ((n / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const background = (element) => {
    if (!element) return [255, 255, 255];
    const own = rgb(getComputedStyle(element).backgroundColor);
    return over(own, own[3] ?? 1, background(element.parentElement));
  };
  const checkContrast = (text, ink, paper) => {
    const [dark, light] = [luminance(ink), luminance(paper)].sort((a, b) => a - b);
    const contrast = (light + 0.05) / (dark + 0.05);
    if (contrast < 4.5) faults.push(`"${text.slice(0, 40)}" has a contrast of ${contrast.toFixed(1)}`);
  };
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;

  if (document.body && root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
  for (const element of document.querySelectorAll("main *:not(svg, svg *)")) {
    if ([...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim())) {
      checkContrast(element.textContent, rgb(getComputedStyle(element).color), background(element));
    }
  }
  for (const chart of document.querySelectorAll("svg")) {
    const frame = chart.getBoundingClientRect();
    if (!frame.width) continue;
    const shapes = [...chart.querySelectorAll("rect")].filter((shape) => getComputedStyle(shape).fill !== "none");
    const texts = [...chart.querySelectorAll("text")].map((text) => [text, text.getBoundingClientRect()]);
    texts.forEach(([text, box], place) => {
      const words = text.textContent;
      if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1 || box.bottom > frame.bottom + 1) {
        faults.push(`"${words}" is clipped`);
      }
      if (parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a < 11) faults.push(`"${words}" is too small`);
      for (const [other, otherBox] of texts.slice(0, place)) {
        if (overlap(box, otherBox)) faults.push(`"${words}" overlaps "${other.textContent}"`);
      }
      let paper = background(chart);
      for (const shape of shapes.filter((shape) => overlap(box, shape.getBoundingClientRect()))) {
        const style = getComputedStyle(shape);
        paper = over(rgb(style.fill), Number(style.fillOpacity), paper);
      }
      checkContrast(words, rgb(getComputedStyle(text).fill), paper);
    });
  }
  return faults;
}
