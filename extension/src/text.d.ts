/** build.js bundles such an import by itself, and gives its text. */
declare module "*?text" {
  const text: string;
  export default text;
}
