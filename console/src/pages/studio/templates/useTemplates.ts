import { useMemo } from "react";
import { type LakeDocument, useDocuments } from "../../../api";
import { type NamedTemplate, parseTemplate, readTemplate, TEMPLATE_KIND } from "../model/template";

export type StoredTemplate = NamedTemplate & LakeDocument;

/** The user's own templates and the shared ones, by name. */
export function useTemplates() {
  const query = useDocuments(TEMPLATE_KIND);
  const documents = query.data;
  const data = useMemo(() => {
    const read = (document: LakeDocument): StoredTemplate[] => {
      const template = parseTemplate(document.body);
      return template ? [{ ...document, ...template }] : [];
    };
    return documents?.flatMap(read).sort((a, b) => a.name.localeCompare(b.name));
  }, [documents]);
  return { query, data };
}

/** The settings of a new step that uses it. */
export const copyOf = (template: NamedTemplate) => ({
  name: template.name,
  owner: template.owner,
  template: readTemplate(template),
});
