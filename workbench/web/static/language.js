// Gradio's own words, such as "Drop File Here", follow navigator.language; make them follow the page.
const locale = LANGUAGE === "zh" ? "zh-CN" : "en-US";
Object.defineProperty(navigator, "language", { get: () => locale, configurable: true });
Object.defineProperty(navigator, "languages", { get: () => [locale], configurable: true });
document.documentElement.lang = locale;
