import { join } from "node:path";
import { API, type Checker, SignatureKind, SymbolFlags, type Type } from "typescript/sync";
import { ENTRY_POINTS } from "../support/entry-points.ts";
import { ROOT } from "../support/processes.ts";

interface Field {
  readonly name: string;
  /** The same for a field that several exports share. */
  readonly declaredAt: string;
}

interface Export {
  readonly entryPoint: string;
  readonly name: string;
  /** Its members and options at any depth, and those of its methods' arguments. Results are left to their types. */
  readonly fields: Field[];
}

/** The plan that Onceward derives from an app, and its parts. Users pass them on, and never write one. */
const OPAQUE = ["topology", "queueUrl", "topicArn"];

/** Other libraries' members, which our types name to recognise a client or to override them. */
const FOREIGN = ["execute", "rollback", "totalCount", "savepoint", "unsafe", "ensureBackendExists"];

const isOurs = (path: string) => !path.includes("/node_modules/");

/** The types inside a type, other than those of its fields. */
function partsOf(checker: Checker, type: Type): readonly (Type | undefined)[] {
  if (type.isUnionType() || type.isIntersectionType()) return type.getTypes();
  if (type.isTypeParameter() || type.isConditionalType()) return [checker.getBaseConstraintOfType(type)];
  if (!type.isObjectType()) return [];
  if (type.isTypeReference() && checker.isArrayType(type)) return checker.getTypeArguments(type);
  const parameters = checker
    .getSignaturesOfType(type, SignatureKind.Call)
    .flatMap((one) => one.getParameters());
  return [
    ...parameters.map((parameter) => checker.getTypeOfSymbol(parameter)),
    ...checker.getIndexInfosOfType(type).map(({ valueType }) => valueType),
  ];
}

function fieldsOf(checker: Checker, root: Type): Field[] {
  const fields: Field[] = [];
  // The loop also visits what it adds.
  const types = new Set([root]);
  for (const type of types) {
    for (const part of partsOf(checker, type)) if (part) types.add(part);
    for (const field of type.isObjectType() ? checker.getPropertiesOfType(type) : []) {
      const declaration = field.declarations.find(({ path }) => isOurs(path));
      if (!declaration || !/^[a-z]\w*$/i.test(field.name) || FOREIGN.includes(field.name)) continue;
      fields.push({ name: field.name, declaredAt: `${declaration.path}:${declaration.index}` });
      if (!OPAQUE.includes(field.name)) types.add(checker.getTypeOfSymbol(field));
    }
  }
  return fields;
}

/** Every value and type that the package exports, as the compiler sees them. */
export function readPublicSurface(): Export[] {
  const api = new API({ cwd: ROOT });
  try {
    const snapshot = api.createSnapshot({ openProjects: [join(ROOT, "tsconfig.json")] });
    const [{ program, checker }] = snapshot.getProjects();
    return Object.entries(ENTRY_POINTS).flatMap(([entryPoint, file]) => {
      const module = checker.getSymbolAtLocation(program.getSourceFile(join(ROOT, file)));
      return checker.getExportsOfModule(module).map((exported) => {
        const symbol = exported.flags & SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported;
        const type =
          symbol.flags & SymbolFlags.Type
            ? checker.getDeclaredTypeOfSymbol(symbol)
            : checker.getTypeOfSymbol(symbol);
        return { entryPoint, name: exported.name, fields: fieldsOf(checker, type) };
      });
    });
  } finally {
    api.close();
  }
}
