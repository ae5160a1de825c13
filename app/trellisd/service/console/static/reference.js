// The API reference. Left to its default, Swagger UI would call an online validator.

SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null });
