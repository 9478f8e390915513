/* An intrusive, circular, doubly linked list. A node that is on no list points to itself. */
#ifndef PLAIT_BASE_LIST_H
#define PLAIT_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct list {
  struct list *next, *previous;
} list;

#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove the current node, and no other. */
#define list_each(node, head)                                                                                          \
  for (list * (node) = (head)->next, *node##_after = (node)->next; (node) != (head);                                   \
       (node) = node##_after, node##_after = (node)->next)

static inline void list_init(list *head) { head->next = head->previous = head; }

static inline bool list_empty(const list *head) { return head->next == head; }

static inline void list_append(list *head, list *node) {
  node->next = head;
  node->previous = head->previous;
  head->previous->next = node;
  head->previous = node;
}

/* Harmless for a node that is on no list. */
static inline void list_remove(list *node) {
  node->previous->next = node->next;
  node->next->previous = node->previous;
  list_init(node);
}

/* Removes and gives the first node, or NULL. */
static inline list *list_take(list *head) {
  list *node = head->next;
  if (node == head)
    return NULL;
  head->next = node->next;
  node->next->previous = head;
  list_init(node);
  return node;
}

#endif
