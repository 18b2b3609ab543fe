# One image for every service: the command chooses, as in `docker run IMAGE worker invoices`.

FROM node:24-slim AS base
WORKDIR /app
ENV NODE_ENV=production ONCEWARD_HOST=0.0.0.0 PATH=/app/node_modules/.bin:$PATH
ENTRYPOINT ["onceward"]
CMD ["--help"]

FROM base AS packages
COPY package.json package-lock.json ./
COPY vendor vendor
# Without the development packages, and so without Onceward's optional peers.
RUN npm pkg delete devDependencies && npm install --omit=peer --no-audit --no-fund

# For docker-compose.yml only.
FROM base AS emulators
COPY package.json package-lock.json ./
COPY vendor vendor
RUN npm pkg delete devDependencies && npm pkg set 'dependencies.fauxqs=*' && npm install --no-audit --no-fund
COPY . .
USER node
CMD ["emulators"]

FROM base AS production
COPY --from=packages /app/node_modules node_modules
COPY . .
USER node
