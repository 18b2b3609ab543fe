// Importing undici makes its agent the one that the app's own `fetch` uses, unless there is one already. Another
// version's agent refuses some requests, such as Stripe's. Reading this has Node load its `fetch`, and set its agent.
Reflect.get(globalThis, "Response");
