// Streams one response through a JavaScript SDK: node_clients.mjs SDK BASE_URL KEY MODEL PROMPT
// Prints the text chunks, the finish reason and the token count, as JSON.
// NODE_PATH is the SDK directory; `import` ignores it, `require` does not.
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
const [sdk, baseURL, apiKey, model, prompt] = process.argv.slice(2);
const settings = { baseURL, apiKey, maxRetries: 0 };
const chunks = [];

async function streamWithVercel(languageModel) {
  const result = require('ai').streamText({ model: languageModel, prompt, maxRetries: 0 });
  for await (const part of result.fullStream) {
    if (part.type === 'error') throw part.error;
    if (part.type === 'text-delta') chunks.push(part.text);
  }
  return [await result.finishReason, (await result.usage).totalTokens];
}

const createOpenaiClient = () => new (require('openai').OpenAI)(settings);
const createVercelProvider = () => require('@ai-sdk/openai').createOpenAI(settings);

const clients = {
  async 'openai-node-chat'() {
    const request = { model, messages: [{ role: 'user', content: prompt }], stream_options: { include_usage: true } };
    const stream = createOpenaiClient().chat.completions.stream(request);
    const final = await stream.on('content', (chunk) => chunks.push(chunk)).finalChatCompletion();
    return [final.choices[0].finish_reason, final.usage.total_tokens];
  },
  async 'openai-node-responses'() {
    const stream = createOpenaiClient().responses.stream({ model, input: prompt });
    const final = await stream.on('response.output_text.delta', (event) => chunks.push(event.delta)).finalResponse();
    return [final.status, final.usage.total_tokens];
  },
  'vercel-responses': () => streamWithVercel(createVercelProvider()(model)),
  'vercel-chat': () => streamWithVercel(createVercelProvider().chat(model)),
  'vercel-compatible'() {
    const { createOpenAICompatible } = require('@ai-sdk/openai-compatible');
    return streamWithVercel(createOpenAICompatible({ name: 'flybridge', includeUsage: true, ...settings })(model));
  },
};

const [finish, tokens] = await clients[sdk]();
console.log(JSON.stringify([chunks, finish, tokens]));
